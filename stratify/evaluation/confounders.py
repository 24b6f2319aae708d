"""Whether something other than the tumours' biology could have made the subtypes."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from stratify.data.clinical.columns import STANDARD_NAMES
from stratify.data.clinical.endpoints import column_key
from stratify.data.clinical.groups import as_groups
from stratify.data.clinical.variables import Variable, as_variable, is_batch
from stratify.data.cohort import Cohort
from stratify.data.matrix import row_blocks
from stratify.data.prepare.kinds import UNLOGGED
from stratify.evaluation.clinical import associate
from stratify.evaluation.statistics import adjust_p, count_table, cramers_v

LEVEL = 0.01
# Half of a number's variance; for levels, what is commonly called a large effect.
EXPLAINING_STRENGTH = {"numeric": 0.5**0.5, "categorical": 0.5}
LEAST_LOG_MAXIMUM = 6
LEAST_LIBRARY = 10  # the total of fewer features is their biology, not a depth
EVEN_DEPTH = 0.05  # log2 totals that spread less than this were normalised, and what is left is not depth
COLUMNS = ["type", "test", "p", "strength"]


def check_confounders(
    cohort: Cohort,
    kinds: dict[str, str],
    present: pd.DataFrame,
    groups: pd.Series,
    batch: Sequence[str],
    seed: int,
) -> pd.DataFrame:
    """A row per candidate that varies, the strongest first. `explains` marks strong, significant ones."""
    rows = {}
    for name, variable in (*_technical(cohort, kinds, present), *_recorded(cohort.clinical, batch)):
        result = associate(variable, groups, seed)
        if not isinstance(result, str):
            strength = result.strength
            if variable.type == "categorical":
                strength = max(strength, _strongest_subtype(variable.values, groups))
            rows[name] = (variable.type, result.test, result.p, strength)
    table = pd.DataFrame(list(rows.values()), index=pd.Index(rows, name="candidate"), columns=COLUMNS)
    table.insert(3, "p_adjusted", adjust_p(table["p"]))
    needed = table.pop("type").map(EXPLAINING_STRENGTH)
    table["explains"] = (table["p_adjusted"] < LEVEL) & (table["strength"] >= needed)
    return table.sort_values(["explains", "strength"], ascending=False)


def _strongest_subtype(levels: pd.Series, groups: pd.Series) -> float:
    """One subtype that is a batch of its own hardly shows in the table of many subtypes and batches."""
    table = count_table(levels.cat.codes.to_numpy(), groups.cat.codes.loc[levels.index].to_numpy())
    return max(cramers_v(np.column_stack([column, table.sum(1) - column])) for column in table.T)


def _technical(
    cohort: Cohort, kinds: dict[str, str], present: pd.DataFrame
) -> Iterator[tuple[str, Variable]]:
    kinds = {name.casefold(): kind for name, kind in kinds.items()}
    for name, frame in cohort.omics.items():
        values, kind = frame.to_numpy(), kinds.get(name.casefold())
        blocks = [values[rows] for rows in row_blocks(values)]
        gaps = np.concatenate([np.isnan(block).mean(1) for block in blocks])
        yield f"missing values in {name}", Variable("numeric", pd.Series(gaps, frame.index))
        is_expression = kind in UNLOGGED or _is_logged_expression(name, kind, blocks[0])
        if is_expression and values.shape[1] >= LEAST_LIBRARY:
            depth = np.concatenate([_log_total(block, logged=kind not in UNLOGGED) for block in blocks])
            if depth.std() > EVEN_DEPTH:
                yield f"library size of {name}", Variable("numeric", pd.Series(depth, frame.index))
    patterns = present.groupby(list(present.columns)).ngroup()
    yield "which omics are present", Variable("categorical", as_groups(patterns))


def _is_logged_expression(name: str, kind: str | None, values: np.ndarray) -> bool:
    """Only these have a library size: not z-scores, ratios, or small positive values such as viabilities."""
    # Logs without a floor pass for continuous, so there the name must tell.
    uncentred_rna = re.search("rna|expr", name, re.IGNORECASE) and np.nansum(values) > values.size
    return bool((kind == "log" or uncentred_rna) and (values > LEAST_LOG_MAXIMUM).any())


def _log_total(values: np.ndarray, logged: bool) -> np.ndarray:
    linear = np.exp2(values.clip(max=100)) if logged else values
    return np.log2(1 + np.fmax(linear, 0).sum(1, dtype=np.float64))


def _recorded(clinical: pd.DataFrame | None, batch: Sequence[str]) -> Iterator[tuple[str, Variable]]:
    for name, column in () if clinical is None else clinical.items():
        if name in batch or is_batch(column) or column_key(name) in STANDARD_NAMES["sex"]:
            variable = as_variable(column, codes=True)
            yield name, variable if variable.type == "numeric" else Variable("categorical", variable.values)
