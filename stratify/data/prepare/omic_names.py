"""Which of a new cohort's tables holds which trained omic."""

import re
from collections.abc import Mapping, Sequence

import pandas as pd

from stratify.data.cohort import Cohort
from stratify.data.prepare.features import match_features
from stratify.errors import InputError

# Several assays are named by gene, so that only a table's name tells them apart. The first match counts.
ASSAYS = {
    "methylation": r"meth|beta",
    "copy number": r"(\b|_)s?cn[av]?(\b|_)|copy.?number|gistic",
    "mutation": r"mutat|variant|(\b|_)(mut|snv|maf)(\b|_)",
    "modified protein": r"phospho|acetyl",
    "protein": r"prot|rppa",
    "miRNA": r"mir|micro.?rna",
    "mRNA": r"rna|expr|transcript|array|tpm|fpkm|gex",
}


def match_omics(
    cohort: Cohort, trained: Mapping[str, pd.Index], pairs: Sequence[tuple[str, str]], notes: list[str]
) -> dict[str, str]:
    """The cohort's name for each trained omic that it has: the same, or the only one that can be meant."""
    names = {name.casefold(): name for name in cohort.omics}
    given_as = {name: names[name.casefold()] for name in trained if name.casefold() in names}
    given_as |= {name: name for name in trained if name in cohort.omics}
    if len(given_as) < len(trained):
        others = [table for table in cohort.omics if table not in given_as.values()]
        candidates = {table: _candidates(cohort, table, trained, pairs) for table in others}
        for name in trained:
            tables = [table for table in others if name in candidates[table]]
            if name not in given_as and len(tables) == 1 and candidates[tables[0]] == [name]:
                given_as[name] = tables[0]
                notes.append(f"{cohort.sources[tables[0]]} is taken to hold the model's {name}.")
    if not given_as:
        raise InputError(
            f"The model was fitted on {', '.join(trained)}, but the cohort has "
            f"{', '.join(cohort.omics)}. Name each table after the omic that it holds."
        )
    if unused := [table for table in cohort.omics if table not in given_as.values()]:
        notes.append(f"The model was not fitted on {', '.join(unused)}, and does not use it.")
    return given_as


def _candidates(
    cohort: Cohort, table: str, trained: Mapping[str, pd.Index], pairs: Sequence[tuple[str, str]]
) -> list[str]:
    """The omics that share features with the table, and are not named as another assay."""
    assay, columns = _assay(table), cohort.omics[table].columns
    possible = [name for name in trained if assay is None or _assay(name) in (None, assay)]
    if len(trained) == len(cohort.omics) == 1:  # if no feature matches, that is the error to give
        return possible
    return [name for name in possible if len(match_features(columns, trained[name], pairs)[0])]


def _assay(name: str) -> str | None:
    return next((assay for assay, words in ASSAYS.items() if re.search(words, name, re.IGNORECASE)), None)
