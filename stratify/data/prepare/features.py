"""Feature names: repeats within a table, and matching a new table to the trained features."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from stratify.data.ids import R_PREFIX
from stratify.data.io.tables import read_text_table
from stratify.errors import InputError

FeatureMap: TypeAlias = str | Path | Mapping[str, str] | pd.Series | pd.DataFrame

# Rows that HTSeq and STAR add below or above the genes.
HTSEQ_SUMMARIES = ("no_feature", "ambiguous", "too_low_aQual", "not_aligned", "alignment_not_unique")
COUNTING_SUMMARIES = pd.Index(
    [prefix + name for name in HTSEQ_SUMMARIES for prefix in ("", "__", "X__")]
    + ["N_unmapped", "N_multimapping", "N_noFeature", "N_ambiguous"]
)
ENSEMBL_VERSION = re.compile(r"^(ens[a-z]*\d+)\.\d+")
PUNCTUATION = re.compile(r"\W")


def feature_key(name: str) -> str:
    """A name without its case, its Ensembl version and the changes that R's make.names applies."""
    key = ENSEMBL_VERSION.sub(r"\1", name.strip().casefold())
    return R_PREFIX.sub("", PUNCTUATION.sub(".", key))


def merge_columns(
    values: np.ndarray, columns: np.ndarray, targets: np.ndarray, width: int, kind: str
) -> np.ndarray:
    """Copy `columns` to `targets` in a new matrix. Columns that meet are averaged (0/1 calls: any)."""
    order = np.argsort(targets, kind="stable")
    columns, targets = columns[order], targets[order]
    sizes = np.bincount(targets, minlength=width)
    source = np.zeros(width, dtype=np.intp)
    source[targets] = columns
    merged = values.take(source, axis=1)
    merged[:, sizes == 0] = np.nan
    if (shared := sizes[targets] > 1).any():
        places, starts = np.unique(targets[shared], return_index=True)
        repeats = values.take(columns[shared], axis=1)
        if kind == "binary":
            merged[:, places] = np.fmax.reduceat(repeats, starts, axis=1)
        else:
            known = np.add.reduceat(~np.isnan(repeats), starts, axis=1, dtype=np.int32)
            totals = np.add.reduceat(np.nan_to_num(repeats), starts, axis=1, dtype=np.float64)
            merged[:, places] = totals / np.where(known, known, np.nan)
    return merged


def match_features(
    names: pd.Index, trained: pd.Index, pairs: list[tuple[str, str]], dropped: pd.Index
) -> tuple[np.ndarray, np.ndarray]:
    """Positions in `names` and the positions in `trained` that they stand for. Exact names come first."""
    exact = trained.get_indexer(names)
    columns, targets = np.flatnonzero(exact >= 0).tolist(), exact[exact >= 0].tolist()
    wanted = defaultdict(list)
    for target in np.setdiff1d(np.arange(len(trained)), targets):
        wanted[feature_key(trained[target])].append(target)
    if wanted:
        synonyms = defaultdict(set)
        for one, other in pairs:
            synonyms[feature_key(one)].add(feature_key(other))
            synonyms[feature_key(other)].add(feature_key(one))
        for column in np.flatnonzero((exact < 0) & ~names.isin(dropped)):
            key = feature_key(names[column])
            for candidate in [key] if key in wanted else synonyms.get(key, ()):
                for target in wanted.get(candidate, ()):
                    columns.append(int(column))
                    targets.append(target)
    return np.array(columns, dtype=np.intp), np.array(targets, dtype=np.intp)


def name_pairs(feature_map: FeatureMap | None) -> list[tuple[str, str]]:
    """Pairs of names for the same feature, in either order."""
    if feature_map is None:
        return []
    if isinstance(feature_map, Mapping | pd.Series):
        return [(str(one), str(other)) for one, other in feature_map.items()]
    table = feature_map if isinstance(feature_map, pd.DataFrame) else read_text_table(feature_map)
    if table.shape[1] != 2:
        source = "The feature map" if table is feature_map else Path(str(feature_map)).name
        raise InputError(
            f"{source} has {table.shape[1]} columns. Give two: a feature's new name and its trained name."
        )
    # A file may have no header; if it has one, that pair matches nothing.
    rows = [tuple(table.columns), *table.dropna().itertuples(index=False)]
    return [(str(one), str(other)) for one, other in rows if one and other]
