"""Reading an omic's TSV file, beside pyarrow.csv, which only parses it."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from pyarrow import csv

from speed_suite.case import Case, Measurement, Settings, Side, Target, peak, within
from speed_suite.inputs import SEED
from speed_suite.sides import Job, call
from stratify.data.io.read import read_omic

SHAPES = {"small": (100, 2000), "medium": (500, 20_000), "large": (1000, 60_000)}  # patients, features
DISTINCT_ROWS = 200  # formatting every row would take longer than the rest of the case


def _table(folder: Path, n_patients: int, n_features: int) -> Path:
    """Features in rows, as the portals give them."""
    path = folder / f"omic-{n_patients}x{n_features}.tsv"
    if not path.exists():
        values = np.random.default_rng(SEED).gamma(4, 2, (DISTINCT_ROWS, n_patients))
        rows = ["\t".join(f"{value:.4f}" for value in row) for row in values]
        with path.open("w") as file:
            print("gene", *(f"TCGA-AB-{patient:04d}" for patient in range(n_patients)), sep="\t", file=file)
            file.writelines(f"GENE{row}\t{rows[row % DISTINCT_ROWS]}\n" for row in range(n_features))
    return path


def _pyarrow(block_mb: int, path: Path) -> object:
    return csv.read_csv(path, csv.ReadOptions(block_size=block_mb << 20), csv.ParseOptions(delimiter="\t"))


def _side(name: str, read: Callable[[Path], object], shape: tuple[int, int]) -> Side:
    def measure(settings: Settings) -> Measurement:
        table, small = (_table(settings.scratch, *size) for size in (shape, SHAPES["small"]))
        job = Job(partial(read, table), partial(read, small))
        return call(name, lambda _: job).measure(settings)

    return Side(name, measure)


def _extra_matrices(shape: tuple[int, int], ours: Measurement, peer: Measurement) -> float:
    return (peak(ours) - peak(peer)) * 2**20 / (4 * shape[0] * shape[1])


def cases() -> Iterator[Case]:
    for size, shape in SHAPES.items():
        peers = [_side(f"pyarrow.csv, {mb} MB blocks", partial(_pyarrow, mb), shape) for mb in (1, 16)]
        memory = Target("extra memory, in matrices", partial(_extra_matrices, shape), 3, at_most=True)
        targets = [within(1.5), memory] if size == "large" else []
        yield Case(f"read/{size}", _side("stratify", read_omic, shape), peers, targets)
