"""task=predict: apply a saved model to new patients, and validate it if they have survival or labels."""

from typing import Any

from stratify.cli.build import locate, read_data
from stratify.cli.evidence import report_subtypes, subtype_options
from stratify.cli.results import NAMES, finish, write_patients
from stratify.cli.run import Run, data_name
from stratify.cli.settings import required_path
from stratify.data.survival import has_survival
from stratify.errors import InputError
from stratify.evaluation.summary import known_labels
from stratify.methods.persistence import load
from stratify.methods.subtyper import Subtyper

_SHOWN_PATIENTS = 10


def run_task(run: Run) -> dict[str, Any]:
    settings = run.settings
    path = required_path(settings, "model", "the model folder of an earlier run")
    if settings["data"]["adjust"]:
        raise InputError("A model repeats the adjustment that it was fitted with. Leave out data.adjust.")
    with run.output(NAMES) as output:
        classes = [locate(name) for name in settings["classes"]]
        model = load(
            path / "model" if (path / "model").is_dir() else path, classes=classes, device=run.device
        )
        features = [name for recipe in model.preprocessor_.recipes_.values() for name in recipe.features]
        cohort = read_data(run, known_features=features)
        matching = {name: settings[name] for name in ("feature_map", "standardize")}
        with run.terminal.step(f"Predicting {len(cohort):,} patients"):
            prepared = model.prepare(cohort, **matching)
            patients = model.predict_table(cohort, **matching)
        write_patients(patients, output.staged)
        if len(patients) <= _SHOWN_PATIENTS:
            run.terminal.table(patients.rename_axis("patient").reset_index())
        metrics: dict[str, Any] = {"n_patients": len(patients)}
        notes = [*cohort.notes, *prepared.notes]
        title = f"Validation on {data_name(settings['data'])}"
        if isinstance(model, Subtyper):
            options = subtype_options(run, cohort)
            subtypes = patients["subtype"]
            if subtypes.nunique() > 1 and (has_survival(cohort) or known_labels(cohort) is not None):
                metrics, notes = report_subtypes(
                    run,
                    output.staged,
                    title,
                    cohort,
                    subtypes,
                    model=model,
                    prepared=prepared,
                    options=options,
                )
            sizes = subtypes.value_counts().reindex(range(1, model.n_clusters_ + 1), fill_value=0)
            metrics |= {"k": model.n_clusters_, "subtype_sizes": sizes.to_dict()}
        return finish(run, output, metrics | {"n_unusual": int(patients["unusual"].sum())}, notes)
