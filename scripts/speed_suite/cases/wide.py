"""The peak memory of a methylation array: whole commands from a text file, and fitting and saving in Python."""

import re
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import stratify
from speed_suite.case import Case, Measurement, Settings, Side, Target, memory_under
from speed_suite.cases.commands import RUN
from speed_suite.inputs import SEED
from speed_suite.sides import command
from stratify.data.cohort import Cohort

PATIENTS, PROBES, K = 500, 450_000, 6
ESTIMATORS = {"auto": "Stratifier", "icluf": "ICluF", "classifier": "SubtypeClassifier", "cox": "CoxRisk"}
STEPS = 10_000  # betas have four decimals


def methylation(n: int = PATIENTS, p: int = PROBES) -> Cohort:
    """Bimodal betas with K subtypes in 5% of the probes, scattered gaps, and 1% of the probes masked."""
    rng = np.random.default_rng(SEED)
    labels, masked = rng.integers(K, size=n), rng.random(p) < 0.01
    levels = np.where(rng.random(p) < 0.45, -2.6, 1.7) + rng.normal(0, 0.8, p)
    means, spreads = levels + rng.normal(0, 1.2, (K, p)) * (rng.random(p) < 0.05), rng.gamma(4, 0.12, p)
    betas = np.empty((n, p), np.float32)
    for row, label in zip(betas, labels, strict=True):
        row[:] = np.rint(STEPS / (1 + np.exp(-means[label] - spreads * rng.standard_normal(p)))) / STEPS
        row[masked | (rng.random(p) < 0.002)] = np.nan
    ids = pd.Index([f"P{number:04d}" for number in rng.permutation(n)], name="patient")
    death, censoring = rng.exponential(1000 * np.exp(-0.3 * labels)), rng.exponential(1500, n)
    clinical = {
        "time": np.ceil(np.minimum(death, censoring)),
        "event": 1 * (death < censoring),
        "label": labels,
    }
    table = pd.DataFrame(betas, ids, [f"cg{number:08d}" for number in range(p)], copy=False)
    return Cohort({"methylation": table}, pd.DataFrame(clinical, ids))


def write_folder(cohort: Cohort, folder: Path, *, probes_in_rows: bool) -> None:
    """Looking each value's text up is many times quicker than formatting it."""
    assert cohort.clinical is not None
    cohort.clinical.to_csv(folder / "clinical.tsv", sep="\t")
    table = cohort.omics["methylation"].T if probes_in_rows else cohort.omics["methylation"]
    cells = np.array([b"\t%.4f" % (step / STEPS) for step in range(STEPS + 1)] + [b"\tNA"])
    with (folder / "methylation.tsv").open("wb") as file:
        file.write("\t".join(["id", *table.columns]).encode() + b"\n")
        for name, row in zip(table.index, table.to_numpy(), strict=True):
            steps = np.nan_to_num(np.rint(row * STEPS), nan=-1).astype(int)
            file.write(name.encode() + cells[steps].tobytes().replace(b"\0", b"") + b"\n")


def resident_bytes(field: str) -> int:
    """Linux's VmRSS, which is the present size, or VmHWM, which is the peak."""
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def reset_peak() -> int:
    """Start the peak again from the present size, which is returned."""
    Path("/proc/self/clear_refs").write_text("5")
    return resident_bytes("VmRSS")


def _arguments(method: str, probes_in_rows: bool, settings: Settings) -> list[str]:
    folder = settings.scratch / f"methylation-{probes_in_rows}"
    if not folder.exists():
        folder.mkdir()
        write_folder(methylation(), folder, probes_in_rows=probes_in_rows)
    return [RUN, f"method={method}", f"data.path={folder}", "trainer=cpu"]


def _fit_and_save(estimator: str, settings: Settings) -> Measurement:
    cohort, model = methylation(), getattr(stratify, estimator)(device="cpu")
    before, start = reset_peak(), time.perf_counter()
    model.fit(cohort).save(Path(tempfile.mkdtemp(dir=settings.scratch), "model"))
    seconds, peak = time.perf_counter() - start, resident_bytes("VmHWM")
    return Measurement(seconds, 1, peak / 2**20, {"copies": (peak - before) / (4 * PATIENTS * PROBES)})


def cases() -> Iterator[Case]:
    for method, probes_in_rows in (("auto", True), ("icluf", False)):
        side = command("stratify", partial(_arguments, method, probes_in_rows))
        yield Case(f"wide/command-{method}", side, targets=[memory_under(3.5)])
    added = Target("memory added, in matrices", lambda ours, _: ours.scores["copies"], 2.5, at_most=True)
    for method, estimator in ESTIMATORS.items():
        yield Case(f"wide/fit-{method}", Side("stratify", partial(_fit_and_save, estimator)), targets=[added])
