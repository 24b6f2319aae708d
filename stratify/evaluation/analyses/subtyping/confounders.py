"""Whether something other than the tumours' biology could have made the subtypes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from stratify.data.clinical.columns import find_column, standard_name
from stratify.data.clinical.endpoints import is_survival_column
from stratify.data.clinical.groups import as_groups
from stratify.data.clinical.variables import Variable, as_variable, is_batch, name_words
from stratify.data.matrix import row_blocks
from stratify.data.prepare.kinds import UNLOGGED
from stratify.data.prepare.prepared import Prepared
from stratify.evaluation.analyses.subtyping.study import REALITY, VERDICT, SubtypeStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Blocks, Caution, Table, Text
from stratify.evaluation.statistics.association import MAX_LEVELS, adjust_p, associate
from stratify.evaluation.statistics.confounding import persistence, strongest_split
from stratify.evaluation.text import join

LEVEL = 0.01
EXPLAINING_ETA = 0.5**0.5  # the subtypes then explain half of a number's variance
STRONG_V = 0.5
MIN_PERSISTENCE = 1 / 3
# A candidate this strong is named even where the cohort is too small to reach LEVEL.
SUSPECT_STRENGTH, SUSPECT_LEVEL = 0.8, 0.1
MIN_LOG_EXPRESSION_MAXIMUM = 6
MIN_LIBRARY_FEATURES = 10  # the total of fewer features reflects their biology, not sequencing depth
NORMALISED_DEPTH_SD = 0.05  # log2 totals that vary less than this were normalised, and show no depth
COLUMNS = ["test", "p", "strength", "persistence"]
# No statistic can tell a batch from a trait of the disease that coincides with the subtypes. These name such traits.
DIAGNOSIS_NAME = re.compile(
    r"sub ?(type|group)|histolog|diagnos|(cancer|tumou?r|disease|cell) ?type|clust|pam ?50|karyotype|mutat|mutant"
    r"|\b(age|label|class|cancer|disease|grade|stage|who|fab|cms|er|pr|her ?2|idh ?\d?|msi|hpv|ebv|ighv|cimp)\b"
)
# Beside one of these words they do not: "dye label", "histology lab", "mutation caller", "year of diagnosis".
TECHNICAL_NAME = re.compile(
    r"laborator|institut|registry|biobank|sequencer|sequencing|scanner|instrument|machine|operator|technician|vendor"
    r"|protocol|pipeline|software|version|librar|extract|process|prepar|storage|fixat|\bship|qualit|isotop|generation"
    r"|\b(lab|clinic|source|study|cohort|run|year|date|kit|lot|dye|cy[35]|tmt|itraq|barcode|chip|slide|block|box|tube"
    r"|ffpe|prep|qc|rin|caller|panel|assay|method|station|density)s?\b|(sample|specimen|tissue) age"
)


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
        return cls(check_confounders(study, batch))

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
            return [Caution(f"{warning} If that is technical, adjust for it before reading them as biology.")]
        unsure = (table["p"] <= SUSPECT_LEVEL) & (table["p_adjusted"] >= LEVEL)
        suspects = table.index[unsure & (table["strength"] >= SUSPECT_STRENGTH)]
        if len(suspects):
            warning = f"They closely follow {join(suspects)}"
            return [Caution(f"{warning}, but there are too few patients to tell that from chance.")]
        if len(related := table.index[_strong(table) & table["persistence"].notna()]):
            same = related[0] if len(related) == 1 else "value of each"
            return [
                f"They are related to {join(related)}, but also differ among patients with the same {same}."
            ]
        tested = table.index.str.replace(r"^(library size|missing values) (of|in) .*", r"\1", regex=True)
        return [f"They are not explained by {join(tested.unique(), last='or')}."]

    def blocks(self) -> Blocks:
        if self.table.empty:
            return [
                "No confounder was found: library size, missing values, the omics present, sex and batch are each "
                "either unknown or the same for all patients, and no other column goes strongly with the subtypes."
            ]
        caption = (
            "Possible confounders that vary in this cohort. Strength runs from 0 (none) to 1 (it decides the "
            "subtype). Persistence is the share of the subtypes' difference in the omics that is left within its "
            "levels; with under a third, it explains them. A number has no levels, and needs a strength of "
            f"{EXPLAINING_ETA:.2f}. Other categorical columns are listed if they are strong."
        )
        return [Table(self.table, caption)]


def check_confounders(study: SubtypeStudy, batch: Sequence[str]) -> pd.DataFrame:
    """A row per candidate, the strongest first. `explains` marks those that could have made the subtypes."""
    groups, sampled, gram = study.labels, study.sampled.index, study.scorer.space.grams.sum(0).numpy()
    technical = [(name, variable, True) for name, variable in _technical(study.prepared)]
    rows, n_unlisted = {}, 0
    for name, variable, always_listed in (*technical, *_recorded(study.cohort.clinical, batch)):
        values, split = variable.values, None
        if variable.type == "categorical":
            levels, codes = values.cat.codes.to_numpy(), groups.cat.codes.loc[values.index].to_numpy()
            if not 1 < values.nunique() <= min(MAX_LEVELS, len(values) / 2) or len(set(codes)) < 2:
                continue
            if (split := strongest_split(levels, codes)).strength < STRONG_V and not always_listed:
                n_unlisted += 1
                continue
        if isinstance(result := associate(variable, groups, study.options.seed), str):
            continue
        rows[name] = (result.test, result.p, result.strength, np.nan)
        if split is not None:
            places = sampled.get_indexer(values.index)
            known = places >= 0
            left = persistence(gram, places[known], levels[known], split.side[known])
            rows[name] = (result.test, result.p, max(result.strength, split.strength), left)
    table = pd.DataFrame(list(rows.values()), index=pd.Index(rows, name="candidate"), columns=COLUMNS)
    table.insert(2, "p_adjusted", adjust_p(np.r_[table["p"], np.ones(n_unlisted)])[: len(table)])
    is_number = table["persistence"].isna()
    decides = (table["strength"] >= EXPLAINING_ETA).where(is_number, table["persistence"] < MIN_PERSISTENCE)
    table["explains"] = _strong(table) & decides
    return table.sort_values(["explains", "strength"], ascending=False)


def _strong(table: pd.DataFrame) -> pd.Series:
    return (table["p_adjusted"] < LEVEL) & (table["strength"] >= STRONG_V)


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


def _recorded(clinical: pd.DataFrame | None, batch: Sequence[str]) -> Iterator[tuple[str, Variable, bool]]:
    """The clinical columns that can hold groups, and whether each is a usual suspect: a batch, or sex."""
    for name, column in () if clinical is None else clinical.items():
        usual = name in batch or is_batch(column) or standard_name(name) == "sex"
        if usual or not (is_survival_column(name) or _names_a_trait(name_words(column))):
            variable = as_variable(column, codes=True)
            if usual or (variable.type == "categorical" and len(variable.values) >= len(column) / 2):
                yield name, variable, usual


def _names_a_trait(words: str) -> bool:
    return bool(DIAGNOSIS_NAME.search(words)) and not TECHNICAL_NAME.search(words)
