"""A generated cohort with known subtypes and survival."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from stratify.data.cohort import Cohort
from stratify.errors import InputError

OMICS = ("mrna", "mirna", "methylation")
MARKER_SHARE = 0.2


def make_cohort(
    n_patients: int = 240,
    n_subtypes: int = 4,
    *,
    n_features: Sequence[int] = (500, 120, 300),
    proportions: Sequence[float] | None = None,
    separation: float = 1.0,
    missing: float = 0.0,
    seed: int = 0,
) -> Cohort:
    """Generate mRNA counts, logged miRNA and methylation betas, and logged values for any further omic.

    Each subtype shifts its own fifth of the features, by `separation` noise deviations on average.
    A share `missing` of the patients lacks one omic. The clinical table has label, time (days), event,
    age, sex and stage; the hazard rises with the subtype's number, age and stage.
    """
    shares = np.linspace(2, 1, n_subtypes) if proportions is None else np.asarray(proportions, dtype=float)
    if not 1 <= n_subtypes <= n_patients or len(shares) != n_subtypes or not 0 <= missing <= 1:
        raise InputError(
            "A generated cohort needs 1 <= n_subtypes <= n_patients, one proportion for each subtype, "
            "and a missing share between 0 and 1."
        )
    rng = np.random.default_rng(seed)
    bounds = np.cumsum(shares) / shares.sum() * n_patients
    subtypes = rng.permutation(np.searchsorted(bounds, np.arange(n_patients) + 0.5))
    patients = pd.Index([f"P{number:0{len(str(n_patients))}d}" for number in range(1, n_patients + 1)])
    omics = {}
    for position, width in enumerate(n_features):
        name = OMICS[position] if position < len(OMICS) else f"omic{position + 1}"
        values = _omic(name, subtypes, n_subtypes, width, separation, rng)
        features = [f"{name}_{number}" for number in range(1, width + 1)]
        omics[name] = pd.DataFrame(values, index=patients, columns=features, copy=False)
    clinical = _clinical(subtypes, n_subtypes, rng).set_axis(patients)
    if missing and len(omics) > 1:
        lacks = np.where(rng.random(n_patients) < missing, rng.integers(len(omics), size=n_patients), -1)
        omics = {name: frame[lacks != position] for position, (name, frame) in enumerate(omics.items())}
    return Cohort(omics, clinical, time_unit="days").select(patients)


def _omic(
    name: str, subtypes: np.ndarray, n_subtypes: int, width: int, separation: float, rng: np.random.Generator
) -> np.ndarray:
    markers = rng.random((n_subtypes, width)) < MARKER_SHARE
    shifts = markers * rng.choice([-1, 1], markers.shape) * rng.uniform(0.5, 1.5, markers.shape) * separation
    values = rng.standard_normal((len(subtypes), width), dtype=np.float32)
    values += shifts.astype(np.float32)[subtypes]
    baseline = rng.standard_normal(width, dtype=np.float32)
    if name == "mrna":
        values += 7 + 1.5 * baseline + 0.3 * rng.standard_normal((len(subtypes), 1), dtype=np.float32)
        return np.rint(np.exp2(values, out=values), out=values)
    if name == "methylation":
        values += baseline
        return 1 / (1 + np.exp(-0.7 * values))
    values += 8 + baseline
    return np.maximum(values, 0, out=values)


def _clinical(subtypes: np.ndarray, n_subtypes: int, rng: np.random.Generator) -> pd.DataFrame:
    n = len(subtypes)
    severity = subtypes / max(1, n_subtypes - 1) - 0.5
    age = np.rint(rng.normal(62, 10, n))
    stage = np.digitize(severity + rng.normal(0, 1, n), [-0.7, 0.1, 0.9])
    death = rng.exponential(1500 / np.exp(2 * severity + 0.02 * (age - 62) + 0.25 * (stage - 1.5)))
    last_contact = rng.uniform(200, 3650, n)
    return pd.DataFrame(
        {
            "time": np.ceil(np.minimum(death, last_contact)),
            "event": (death <= last_contact).astype(int),
            "label": np.array([f"type {number}" for number in range(1, n_subtypes + 1)])[subtypes],
            "age": age,
            "sex": rng.choice(["female", "male"], n),
            "stage": np.array(["Stage I", "Stage II", "Stage III", "Stage IV"])[stage],
        }
    )
