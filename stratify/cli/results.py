"""The files that a run writes, and the table that it ends with."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from omegaconf import OmegaConf

from stratify.cli.output import Output, write_json
from stratify.cli.run import Run
from stratify.cli.settings.schema import Settings
from stratify.cli.terminal import Terminal, as_text
from stratify.report.tables import write_table

# The files and folders that a single run may write.
OUTPUT_NAMES = (
    "subtypes.tsv",
    "risk.tsv",
    "metrics.json",
    "config.yaml",
    "report.html",
    "formula.txt",
    "figures",
    "tables",
)


def write_config(settings: Settings, folder: Path) -> None:
    OmegaConf.save(settings.as_config(), folder / "config.yaml")


def write_tables(tables: Mapping[str, pd.DataFrame], folder: Path) -> None:
    for name, table in tables.items():
        (folder / "tables").mkdir(exist_ok=True)
        write_table(table, folder / "tables" / f"{name}.tsv")


def write_patients(table: pd.DataFrame, folder: Path) -> None:
    name = "subtypes.tsv" if "subtype" in table else "risk.tsv"
    write_table(table.rename_axis("patient"), folder / name)


def finish(run: Run, output: Output, metrics: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    """Add the metrics and the settings to the staged files, publish them all, and show the outcome."""
    metrics = metrics | {"notes": list(dict.fromkeys(notes))}
    write_json(output.staged / "metrics.json", metrics)
    write_config(run.settings, output.staged)
    has_report = (output.staged / "report.html").exists()
    output.publish(run.parts)
    _show(metrics, run.terminal)
    run.terminal.print(
        f"Report: {output.folder / 'report.html'}" if has_report else f"Results: {output.folder}"
    )
    return metrics


def _show(metrics: dict[str, Any], terminal: Terminal) -> None:
    held_out = ", out of fold" if metrics.get("cross_fitted") or "n_folds" in metrics else ""
    has_combined = metrics.get("c_index_combined") != metrics.get("c_index")
    terminal.facts(
        [
            ("Patients", metrics["n_patients"]),
            ("Events", metrics.get("n_events")),
            ("Subtypes", metrics.get("k")),
            ("Subtype sizes", _sizes(metrics.get("subtype_sizes", {}))),
            ("The subtypes replicate", metrics.get("replicates")),
            ("Silhouette", metrics.get("silhouette")),
            ("Stability (ARI)", metrics.get("stability")),
            ("ARI against labels", metrics.get("ari")),
            ("Fowlkes-Mallows against labels", metrics.get("fowlkes_mallows")),
            (f"Balanced accuracy{held_out}", _with_interval(metrics, "balanced_accuracy")),
            ("Kappa", metrics.get("kappa")),
            ("Calibration error", metrics.get("calibration_error")),
            (f"Log-rank p{held_out}", metrics.get("logrank_p")),
            (f"C-index{held_out}", _with_interval(metrics, "c_index")),
            ("C-index, clinical only", _with_interval(metrics, "c_index_clinical")),
            ("C-index, both together", _with_interval(metrics, "c_index_combined") if has_combined else None),
            ("Gain from the omics", _with_interval(metrics, "c_index_gain")),
            ("Gain from the priors", _with_interval(metrics, "c_index_prior_gain")),
            ("Omics score, adjusted hazard ratio", _with_interval(metrics, "hazard_ratio_adjusted")),
            ("Calibration slope", _with_interval(metrics, "calibration_slope")),
            ("Integrated Brier score", metrics.get("integrated_brier")),
            ("Unlike the training patients", metrics.get("n_unusual")),
        ]
    )
    if by_k := metrics.get("by_k"):
        table = pd.DataFrame.from_dict(by_k, orient="index").rename_axis("K").reset_index()
        if table.columns[1] != "silhouette":  # the measure that chose K comes first, and stands alone
            table = table.drop(columns="silhouette", errors="ignore")
        terminal.table(table.rename(columns={"ari": "ARI", "logrank_p": "log-rank p"}))
    cautions = list(metrics.get("caveats", ()))
    if len(metrics.get("separate_groups", ())) == 1:  # with none, no pair could be tested
        cautions.append("No clear gap separates the subtypes: they may be slices of a gradient.")
    if metrics.get("beats_chance") is False:
        verb = "classify" if "balanced_accuracy" in metrics else "rank"
        cautions.append(f"The model does not {verb} these patients clearly better than chance.")
    if confounders := metrics.get("confounded_by"):
        cautions.append(f"The subtypes may be explained by: {', '.join(confounders)}.")
    terminal.notes([*metrics["notes"], *cautions])


def _sizes(sizes: Mapping[Any, int]) -> str:
    is_numbered = list(map(str, sizes)) == [str(number + 1) for number in range(len(sizes))]
    return " / ".join(f"{name}: " * (not is_numbered) + as_text(size) for name, size in sizes.items())


def _with_interval(metrics: dict[str, Any], name: str) -> str:
    value, lower, upper = (as_text(metrics.get(name + end)) for end in ("", "_lower", "_upper"))
    return f"{value} (95% interval {lower} to {upper})" if lower and upper else value
