"""Which patients of a table count as having its omic, and which few stand for them all."""

import numpy as np
import pandas as pd

from stratify.data.prepare.statistics import count_per_column, gap_counts

MAX_PATIENT_GAPS = 0.5
SAMPLE_SIZE = 101


def patients_with_omic(values: np.ndarray) -> np.ndarray:
    """Those who miss at most half of the values, not counting features that most patients miss.

    Xena writes an undetected miRNA as NA, so that a fully measured patient misses most of the table.
    """
    gaps = gap_counts(values)
    if not gaps.any():
        return np.ones(len(values), dtype=bool)
    n_empty = np.count_nonzero(gaps == values.shape[1])
    usual = count_per_column(values, np.isnan) - n_empty <= (len(values) - n_empty) / 2
    rows = gap_counts(values, usual) <= MAX_PATIENT_GAPS * usual.sum()
    return rows if rows.any() else ~rows


def typical_rows(patients: pd.Index) -> np.ndarray:
    """Patients spread evenly over the sorted ids, so that the order of the rows does not matter."""
    if len(patients) <= SAMPLE_SIZE:
        return np.arange(len(patients))
    return patients.argsort()[np.linspace(0, len(patients) - 1, SAMPLE_SIZE).astype(int)]


def submatrix(values: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The rows at these positions and the marked columns, with no copy if that is everything."""
    values = values if len(rows) == len(values) else values[rows]
    return values if columns.all() else values.compress(columns, axis=1)
