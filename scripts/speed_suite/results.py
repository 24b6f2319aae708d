"""The table of results, worst gap first."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from speed_suite.case import Case, Measurement, faster
from speed_suite.runner import Absent, Runner

COLUMNS = ["case", "status", "gap", "figure", "value", "target", "seconds", "peak_mb", "peer", "peer_seconds"]
DETAILS = ["peer_peak_mb", "repeats", "peer_repeats", "notes"]
LEGEND = (
    "Times are medians of wall-clock seconds after a warm-up. `peer` is the fastest of a case's peers. `gap` is the "
    "factor by which `value` misses `target`: up to 1, the target is met. Peak memory is a whole process's, in MiB "
    "of host memory, with its libraries and inputs. Small, medium and large cohorts have 90, 600 and 2,000 generated "
    "patients with 3 omics of 1,000 features. MINRES and Cox path times are for 72 models (peers: 6, scaled), "
    "log-rank times for 10,000 permutations (peers: 10, scaled), and predict times for 100 new patients. An estimate "
    "rests on a time from another machine, scaled by the speed of a matrix product."
)


def rows_of(case: Case, run: Runner) -> Iterator[dict[str, Any]]:
    """Measure a case. It has a row for each target, or one if it has none."""
    ours = run(case.ours)
    if isinstance(ours, Absent):
        yield {"case": case.name, "status": ours.status, "notes": ours.reason}
        return
    row: dict[str, Any] = {"case": case.name, **_cells(ours), "status": "timed"}
    outcomes = {side: run(side) for side in case.peers}
    measured = {side: found for side, found in outcomes.items() if isinstance(found, Measurement)}
    fastest = min(measured, key=lambda side: measured[side].seconds, default=None)
    notes = [f"{name} {value:.3f}" for name, value in ours.scores.items()]
    for side, found in outcomes.items():
        if isinstance(found, Absent):
            notes.append(f"{side.name} {found.status}: {found.reason}")
        elif side is fastest:
            row |= {"peer": side.name + " (estimate)" * side.is_estimate, **_cells(found, "peer_")}
            notes += [f"peer's {name} {value:.3f}" for name, value in found.scores.items()]
        else:
            notes.append(f"{side.name} {found.seconds:.3g} s")
    row["notes"] = "; ".join(notes)
    if case.peers and fastest is None:
        yield row | {"status": "no peer"}
        return
    peer = ours if fastest is None else measured[fastest]
    for target in case.targets:
        value = target.value(ours, peer)
        yield row | {
            "status": "met" if target.gap(value) <= 1 else "MISSED",
            "gap": target.gap(value),
            "figure": target.figure,
            "value": value,
            "target": f"{'<=' if target.at_most else '>='} {target.bound:g}",
        }
    if not case.targets:
        speed_up = faster(1)
        yield row | ({"figure": speed_up.figure, "value": speed_up.value(ours, peer)} if case.peers else {})


def _cells(found: Measurement, prefix: str = "") -> dict[str, float | None]:
    cells = {"seconds": found.seconds, "peak_mb": found.peak_mb, "repeats": found.repeats or None}
    return {prefix + name: value for name, value in cells.items()}


def table_of(rows: list[dict[str, Any]]) -> pd.DataFrame:
    """The rows as text."""
    table = pd.DataFrame(rows, columns=COLUMNS + DETAILS).sort_values("gap", ascending=False, kind="stable")
    return table.map(_text)


def _text(cell: Any) -> str:
    if isinstance(cell, str):
        return " ".join(cell.split())
    return "" if pd.isna(cell) else f"{cell:.0f}" if abs(cell) >= 100 else f"{cell:.3g}"


def write(table: pd.DataFrame, facts: dict[str, str], folder: Path) -> None:
    table.to_csv(folder / "speed.tsv", sep="\t", index=False)
    cells = [list(table.columns), ["---"] * table.shape[1], *table.to_numpy().tolist()]
    lines = [f"| {' | '.join(row)} |" for row in cells]
    text = ["# Speed", "", *(f"- {name}: {value}" for name, value in facts.items()), "", LEGEND, "", *lines]
    (folder / "speed.md").write_text("\n".join(text) + "\n", encoding="utf-8")
