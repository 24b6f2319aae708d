"""Small generated tables and folders for the tests of reading."""

import numpy as np
import pandas as pd
import pytest

from stratify import InputError, read_cohort

PATIENTS = [f"P{n:03}" for n in range(12)]


def omic(ids=PATIENTS, width=15, seed=0):
    values = np.random.default_rng(seed).normal(8, 1, (len(ids), width)).round(2)
    return pd.DataFrame(values, list(ids), [f"gene_{n}" for n in range(width)], dtype="float32")


def write(folder, files):
    """Each file from text or from a DataFrame, whose index is written unless it numbers the rows."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str):
            index = not isinstance(content.index, pd.RangeIndex)
            content = content.to_csv(sep="," if name.endswith("csv") else "\t", index=index)
        (folder / name).write_text(content, encoding="utf-8")
    return folder


def read_as_advised(folder, cause):
    """The folder is refused, and opens with the lines that the refusal shows."""
    with pytest.raises(InputError, match=cause) as refusal:
        read_cohort(folder)
    return read_cohort(write(folder, {"cohort.yaml": str(refusal.value).split("\n\n")[1]}))


def same(frame, expected):
    return frame.shape == expected.shape and np.allclose(
        frame.loc[expected.index, expected.columns], expected
    )
