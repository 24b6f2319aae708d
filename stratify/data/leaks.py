"""Outcomes among the features or covariates, which would leak into a fit. They are found by name and by value."""

import math
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import betainc, gammaln

from stratify.data.clinical.columns import find_column
from stratify.data.clinical.endpoints import is_survival_column
from stratify.data.wording import examples
from stratify.errors import InputError

if TYPE_CHECKING:
    from stratify.data.cohort import Cohort

TIME_CORRELATION = 0.97  # of ranks, as a share of the most that the feature's ties allow
EVENT_CORRELATION = 0.9
FALSE_ALARM = 1e-4  # the chance that a table without outcomes has a feature that agrees as well
MIN_PATIENTS = 8  # no order of fewer patients is that unlikely
SCREENED_PAIRS = 32
_SCREENED_FEATURES = 4096  # at a time, to stay in the processor's cache

_WORDS = [
    "time",
    "day",
    "week",
    "month",
    "year",
    "stat",
    "event",
    "_ind",
    "cens",
    "surv",
    "dea",
    "decea",
    "follow",
    "contact",
]
_OUTCOME_WORD = re.compile(
    "|".join(_WORDS) + r"|(?<![a-z])(?:os|dss|[pd]f[is]|[re]fs|fu|vital|overall)", flags=re.IGNORECASE
)


def refuse_outcome_names(features: pd.Index, source: str) -> None:
    """Refuse labels, and names of survival with two telling words: OS_MONTHS, or time beside event.

    One word alone, such as DSS, can be a gene. It is left to `refuse_outcome_values`.
    """
    names = _names_with(features, (*_WORDS, "label"))
    survival = [name for name in names if is_survival_column(name)]
    outcomes = survival if len(_OUTCOME_WORD.findall(" ".join(survival))) > 1 else []
    outcomes += [name for name in names if name.lower() == "label"]
    if outcomes:
        raise InputError(
            f"{source} is read as an omic, but has the clinical columns {examples(outcomes)}. Keep those in "
            "the clinical table: in a folder, that is a file with 'clinical' in its name."
        )


def refuse_outcome_values(cohort: "Cohort") -> None:
    """Refuse a cohort in which a feature, whatever its name, repeats the follow-up time or the event."""
    if cohort.outcomes_checked or (follow_up := _follow_up(cohort.clinical)) is None:
        return
    for name, frame in cohort.omics.items():
        if found := _copies(frame, follow_up):
            raise InputError(
                f"{cohort.sources[name]} is read as an omic, but {found}, which would leak into the results. "
                "Remove that from the omic or, if the table is a clinical one, put 'clinical' in its file's name."
            )


def refuse_outcome_columns(clinical: pd.DataFrame | None, names: Iterable[str], option: str) -> None:
    """The same for the clinical columns that are given as `option`, such as covariates."""
    columns = {name: _as_numbers(find_column(clinical, name)) for name in names}
    if not columns or (follow_up := _follow_up(clinical)) is None:
        return
    if found := _copies(pd.DataFrame(columns), follow_up):
        raise InputError(f"{option} cannot hold the outcome, but {found}. Leave that out.")


def _names_with(features: pd.Index, words: Iterable[str]) -> list[str]:
    """The names that hold any of these words. Searching them as one text is many times faster."""
    names = features.astype(str).tolist()
    text = "\0".join(names).lower()
    starts = sorted(match.start() for word in words for match in re.finditer(word, text))
    positions = np.cumsum([text.count("\0", *span) for span in zip([0, *starts], starts, strict=False)])
    return [names[position] for position in np.unique(positions) if position < len(names)]


def _follow_up(clinical: pd.DataFrame | None) -> pd.DataFrame | None:
    """The known times and events, the shortest time first."""
    if clinical is None or "time" not in clinical or "event" not in clinical:
        return None
    return clinical[["time", "event"]].astype(float).dropna().sort_values("time", kind="stable")


def _as_numbers(column: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(column.astype(object), errors="coerce").astype(float)
    if numbers.count() > column.count() / 2:
        return numbers
    return pd.Series(pd.factorize(column)[0], column.index).where(column.notna())


def _copies(table: pd.DataFrame, follow_up: pd.DataFrame) -> str:
    """Say which columns repeat the time or the event; empty if none does."""
    rows = table.index.get_indexer(follow_up.index)
    time, event = follow_up["time"].to_numpy()[rows >= 0], follow_up["event"].to_numpy()[rows >= 0] == 1
    values, rows, level = table.to_numpy(), rows[rows >= 0], FALSE_ALARM / table.shape[1]
    # Days to death may be 0 or a code for the living. These are not tested alone, because their follow-up
    # rightly goes with the year of diagnosis.
    # Among too few patients, even perfect agreement could be chance.
    of_time = {
        column
        for among in (np.ones_like(event), event)
        if math.lgamma(among.sum() + 1) > -math.log(level)
        for column in _ordered_columns(values, rows[among])
        if _time_p(values[rows[among], column], time[among]) < level
    }
    of_event = {
        column
        for marked in (event, ~event)
        if math.comb(len(event), min(marked.sum(), (~marked).sum(), 100)) > 1 / level
        for column in _marking_columns(values, rows[marked], rows[~marked])
        if _event_p(values[rows, column], marked) < level
    }
    return " and ".join(
        f"the values of {examples(table.columns[sorted(columns)])} repeat the {outcome}"
        for outcome, columns in (("follow-up time", of_time), ("event", of_event - of_time))
        if columns
    )


def _ordered_columns(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Screen for the columns that rise or fall from the first half of these rows to the second."""
    up, down, known = _compare(values, *np.array_split(rows, 2))
    return np.flatnonzero((np.maximum(up, down) > known / 3) & (np.minimum(up, down) <= known / 12))


def _marking_columns(values: np.ndarray, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Screen for the columns in which these rows mostly agree, and differ from the others."""
    up, down, known = _compare(values, *np.array_split(rows, 2))
    agree = up + down <= known / 3
    up, down, known = _compare(values, rows, others)
    return np.flatnonzero(agree & (up + down > known * 0.7))


def _compare(values: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(3, p) in how many of a few pairs of rows each column goes up, goes down, and is known."""
    steps = np.linspace(0, 1, min(SCREENED_PAIRS, len(first), len(second)), endpoint=False)
    first, second = (rows[(steps * len(rows) + 1e-6).astype(int)] for rows in (first, second))
    counts = np.empty((3, values.shape[1]), np.uint8)
    for start in range(0, values.shape[1], _SCREENED_FEATURES):
        part = slice(start, start + _SCREENED_FEATURES)
        change = values[second, part] - values[first, part]
        for count, marks in zip(counts, (change > 0, change < 0, ~np.isnan(change)), strict=True):
            marks.view(np.uint8).sum(axis=0, dtype=np.uint8, out=count[part])
    return counts


def _time_p(feature: np.ndarray, time: np.ndarray) -> float:
    """The chance of so high a rank correlation with the sorted times; 1 unless it is nearly perfect."""
    known = ~np.isnan(feature)
    if (n := int(known.sum())) < MIN_PATIENTS:
        return 1.0
    (ranks, ties), (time_ranks, time_ties) = _ranks(feature[known]), _ranks(time[known])
    if len(ties) < 2 or len(time_ties) < 2:
        return 1.0
    r = abs(ranks @ time_ranks)
    if r < TIME_CORRELATION * max(np.sort(ranks) @ time_ranks, np.sort(-ranks) @ time_ranks):
        return 1.0
    # Patients with the same time may be replicates, and are then no further evidence.
    m = max(len(time_ties), n / 3, 3)
    # Student's approximation holds in the far tail once it allows for ranks being whole numbers.
    by_correlation = betainc(m / 2 - 1, 0.5, 1 - (r - 2 / m**2) ** 2)
    perfect = 2 * math.exp(max(gammaln(t + 1).sum() for t in (ties, time_ties)) - gammaln(n + 1))
    return max(float(by_correlation), perfect)


def _ranks(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Centred mean ranks of length 1, and how often each value occurs."""
    _, codes, ties = np.unique(values, return_inverse=True, return_counts=True)
    ranks = (ties.cumsum() - (ties + len(values)) / 2)[codes]
    return ranks / (np.linalg.norm(ranks) or 1), ties


def _event_p(feature: np.ndarray, marked: np.ndarray) -> float:
    """The chance that one value singles out the marked patients this well; 1 unless it nearly does."""
    known = ~np.isnan(feature)
    feature, marked = feature[known], marked[known]
    if marked.all() or not marked.any():
        return 1.0
    has = feature == np.sort(feature[marked])[marked.sum() // 2]
    if has.all() or np.corrcoef(has, marked)[0, 1] < EVENT_CORRELATION:
        return 1.0
    cells = np.bincount(2 * has + marked, minlength=4).reshape(2, 2)
    margins = np.concatenate([cells.sum(0), cells.sum(1)])
    return 2 * math.exp(gammaln(margins + 1).sum() - gammaln(cells + 1).sum() - gammaln(len(has) + 1))
