"""task=fit: find subtypes or fit a risk model, weigh the evidence, and save the model."""

from dataclasses import replace
from typing import Any

import pandas as pd

from stratify.cli.build import build_estimator, read_data, with_defaults
from stratify.cli.evidence import report_subtypes, subtype_options
from stratify.cli.results import NAMES, finish, write_patients
from stratify.cli.run import Run, data_name
from stratify.cli.training import assist_training, fit_with_checkpoints, is_assisting_rank
from stratify.methods.subtyper import Subtyper


def run_task(run: Run) -> dict[str, Any]:
    model = build_estimator(run.settings, run.device, for_report=True)
    if is_assisting_rank(run):
        assist_training(run, model)
        return {}
    with run.output([*NAMES, "model", "training"]) as output:
        cohort = read_data(run)
        method, name = run.settings["method"]["name"], data_name(run.settings["data"])
        options = subtype_options(run, cohort)
        with run.terminal.step(f"Fitting {method} to {len(cohort):,} patients on {run.device}"):
            fit_with_checkpoints(run, model, cohort, output)
        run = replace(run, settings=with_defaults(run.settings, model))
        # Before the evidence, which takes longer, in case a custom stage cannot be saved.
        model.save(output.staged / "model")
        if isinstance(model, Subtyper):
            patients = pd.concat([model.labels_, model.confidence_], axis=1)
            title = f"Subtypes of {name}"
            metrics, notes = report_subtypes(
                run, output.staged, title, cohort, model.labels_, model=model, options=options
            )
        write_patients(patients, output.staged)
        return finish(run, output, metrics, notes)
