"""Whether something other than the tumours' biology could have made the subtypes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from stratify.data.clinical.columns import find_column, standard_name
from stratify.data.clinical.groups import as_groups
from stratify.data.clinical.variables import Variable, as_variable, is_batch
from stratify.data.matrix import row_blocks
from stratify.data.prepare.kinds import UNLOGGED
from stratify.data.prepare.prepared import Prepared
from stratify.evaluation.analyses.subtyping.study import REALITY, VERDICT, SubtypeStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Blocks, Caution, Table, Text
from stratify.evaluation.statistics.association import adjust_p, associate, count_table, cramers_v
from stratify.evaluation.text import join

LEVEL = 0.01
# For a number, the eta at which the subtypes explain half of its variance. For categories, a large Cramér's V.
EXPLAINING_STRENGTH = {"numeric": 0.5**0.5, "categorical": 0.5}
# A candidate this strong is named even where the cohort is too small to reach LEVEL.
SUSPECT_STRENGTH, SUSPECT_LEVEL = 0.8, 0.1
MIN_LOG_EXPRESSION_MAXIMUM = 6
MIN_LIBRARY_FEATURES = 10  # the total of fewer features reflects their biology, not sequencing depth
NORMALISED_DEPTH_SD = 0.05  # log2 totals that vary less than this were normalised, and show no depth
COLUMNS = ["type", "test", "p", "strength"]


@dataclass
class Confounders(Analysis[SubtypeStudy]):
    section = REALITY
    paragraph = VERDICT
    answers_first = True

    table: pd.DataFrame

    @classmethod
    def run(cls, study: SubtypeStudy) -> Self | None:
        if study.k < 2:
            return None
        study.announce("Looking for confounders")
        named = [*study.options.batch, *study.model_input.preprocessor.adjust]
        batch = [find_column(study.cohort.clinical, name).name for name in named]
        return cls(check_confounders(study.prepared, study.labels, batch, study.options.seed))

    @property
    def explained_by(self) -> list[str]:
        """The confounders that could have made these subtypes."""
        return list(self.table.index[self.table["explains"]])

    def metrics(self) -> dict[str, Any]:
        return {"confounded_by": self.explained_by}

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"confounders": self.table}

    def answer(self) -> list[Text]:
        if (table := self.table).empty:
            return []
        if self.explained_by:
            warning = f"They may be an artefact: they are largely explained by {join(self.explained_by)}."
            return [Caution(f"{warning} Rule that out, or adjust for it, before reading them as biology.")]
        suspects = table.index[(table["strength"] >= SUSPECT_STRENGTH) & (table["p"] <= SUSPECT_LEVEL)]
        if len(suspects):
            warning = f"They closely follow {join(suspects)}"
            return [Caution(f"{warning}, but there are too few patients to tell that from chance.")]
        tested = table.index.str.replace(r"^(library size|missing values) (of|in) .*", r"\1", regex=True)
        return [f"They are not explained by {join(tested.unique(), last='or')}."]

    def blocks(self) -> Blocks:
        if self.table.empty:
            return [
                "No confounder could be tested: library size, missing values, the omics present, sex and batch "
                "are each either unknown or the same for all patients."
            ]
        caption = (
            "Possible confounders that vary in this cohort. Strength runs from 0 (none) to 1 (it decides the "
            "subtype); one explains the subtypes when its association is both significant and strong."
        )
        return [Table(self.table, caption)]


def check_confounders(prepared: Prepared, groups: pd.Series, batch: Sequence[str], seed: int) -> pd.DataFrame:
    """A row per candidate that varies, the strongest first. `explains` marks strong, significant ones."""
    rows = {}
    for name, variable in (*_technical(prepared), *_recorded(prepared.cohort.clinical, batch)):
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
    """The largest Cramér's V of one subtype against the rest.

    A single subtype that coincides with a batch barely raises the V of the whole table.
    """
    table = count_table(levels.cat.codes.to_numpy(), groups.cat.codes.loc[levels.index].to_numpy())
    return max(cramers_v(np.column_stack([column, table.sum(1) - column])) for column in table.T)


def _technical(prepared: Prepared) -> Iterator[tuple[str, Variable]]:
    """The candidates that the omics themselves show: gaps, library size and which omics a patient has."""
    # A standardized table need not be of the training kind.
    kinds = {
        table: prepared.kinds[name] for name, table in prepared.tables.items() if not prepared.standardize
    }
    for name, frame in prepared.cohort.omics.items():
        values, kind = frame.to_numpy(), kinds.get(name)
        blocks = [values[rows] for rows in row_blocks(values)]
        gaps = np.concatenate([np.isnan(block).mean(1) for block in blocks])
        yield f"missing values in {name}", Variable("numeric", pd.Series(gaps, frame.index))
        is_expression = kind in UNLOGGED or _is_logged_expression(name, kind, blocks[0])
        if is_expression and values.shape[1] >= MIN_LIBRARY_FEATURES:
            depth = np.concatenate([_log_total(block, logged=kind not in UNLOGGED) for block in blocks])
            if depth.std() > NORMALISED_DEPTH_SD:
                yield f"library size of {name}", Variable("numeric", pd.Series(depth, frame.index))
    present = pd.DataFrame(prepared.present.cpu().numpy(), prepared.patients)
    patterns = present.groupby(list(present.columns)).ngroup()
    yield "which omics are present", Variable("categorical", as_groups(patterns))


def _is_logged_expression(name: str, kind: str | None, values: np.ndarray) -> bool:
    """Only these have a library size: not z-scores, ratios, or small positive values such as viabilities."""
    # Log expression that has no floor of zeros gets the kind "continuous", so the omic's name has to decide.
    uncentred_rna = re.search("rna|expr", name, re.IGNORECASE) and np.nansum(values) > values.size
    return bool((kind == "log" or uncentred_rna) and (values > MIN_LOG_EXPRESSION_MAXIMUM).any())


def _log_total(values: np.ndarray, logged: bool) -> np.ndarray:
    linear = np.exp2(values.clip(max=100)) if logged else values
    return np.log2(1 + np.fmax(linear, 0).sum(1, dtype=np.float64))


def _recorded(clinical: pd.DataFrame | None, batch: Sequence[str]) -> Iterator[tuple[str, Variable]]:
    """The candidates among the clinical columns: batches and sex."""
    for name, column in () if clinical is None else clinical.items():
        if name in batch or is_batch(column) or standard_name(name) == "sex":
            variable = as_variable(column, codes=True)
            yield name, variable if variable.type == "numeric" else Variable("categorical", variable.values)
