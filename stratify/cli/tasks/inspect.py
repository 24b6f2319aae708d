"""task=inspect: what was understood of each file. It writes only if `out` is given."""

from typing import Any

from stratify.cli.cohorts import read_data
from stratify.cli.output import write_json
from stratify.cli.results import write_config, write_tables
from stratify.cli.run import Run
from stratify.cli.settings.schema import Settings
from stratify.data.inspection import describe, manifest_text
from stratify.data.io.formats.rules import MANIFEST
from stratify.report.tables import with_index_as_columns


class TaskSettings(Settings):
    """The options of task=fit are accepted, and have no effect. Its out= and overwrite=true do that fit no harm."""

    spare_other_tasks = True


def run_task(run: Run[TaskSettings]) -> dict[str, Any]:
    cohort = read_data(run)
    with run.terminal.step("Preparing the omics"):
        tables, metrics = describe(cohort), {"n_patients": len(cohort)}
    for title, table in tables.items():
        if title == "omics":
            for name, row in table.iterrows():
                run.terminal.facts([("omic", name), *row.items()])
        elif title == "notes":
            run.terminal.notes(table["note"])
        else:
            run.terminal.table(
                with_index_as_columns(table) if table.index.name else table, title.capitalize()
            )
    if manifest := manifest_text(cohort, tables["omics"]):
        run.terminal.print(f"\nThe files were read as this {MANIFEST} would state it:\n\n{manifest}")
    if run.settings.out is not None:
        with run.output(["tables", "metrics.json", "config.yaml"]) as output:
            write_tables(tables, output.staged)
            write_json(output.staged / "metrics.json", metrics)
            write_config(run.settings, output.staged)
            output.publish(run.parts)
        run.terminal.print(f"Tables: {output.folder / 'tables'}")
    return metrics
