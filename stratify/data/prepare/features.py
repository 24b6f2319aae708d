"""Feature names: repeats within a table, and matching a new table to the trained features."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from stratify.data.genes import symbols
from stratify.data.ids import R_PREFIX
from stratify.data.io.tables import read_text_table
from stratify.data.wording import examples
from stratify.errors import InputError

FeatureMap: TypeAlias = str | Path | Mapping[str, str] | pd.Series | pd.DataFrame

# Rows that HTSeq and STAR add below or above the genes.
HTSEQ_SUMMARIES = ("no_feature", "ambiguous", "too_low_aQual", "not_aligned", "alignment_not_unique")
COUNTING_SUMMARIES = pd.Index(
    [prefix + name for name in HTSEQ_SUMMARIES for prefix in ("", "__", "X__")]
    + ["N_unmapped", "N_multimapping", "N_noFeature", "N_ambiguous"]
)
ENSEMBL_VERSION = re.compile(r"^(ens[a-z]*\d+)\.\d+")
PUNCTUATION = re.compile(r"\W|_")
MIN_OVERLAP = 0.5
PAIR_THEM = "If they are the same features under other names, give a table that pairs them as feature_map."


def feature_key(name: str) -> str:
    """A name without its case, its Ensembl version and the changes that R's make.names and its like apply."""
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
    names: pd.Index, trained: pd.Index, pairs: Sequence[tuple[str, str]] = (), dropped: Sequence[str] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """Positions in `names` and the positions in `trained` that they stand for.

    Exact names come first, then other spellings and the user's `pairs`, then other names of the same gene.
    """
    exact = trained.get_indexer(names)
    same, matches = np.flatnonzero(exact >= 0), []
    is_free, is_wanted = (
        (exact < 0) & ~names.isin(dropped),
        np.bincount(exact[same], minlength=len(trained)) == 0,
    )
    for find in (partial(_by_spelling, pairs=pairs), _by_gene):
        if is_free.any() and is_wanted.any():
            for column, target in find(names, np.flatnonzero(is_free), trained, np.flatnonzero(is_wanted)):
                is_free[column] = is_wanted[target] = False
                matches.append((column, target))
    columns, targets = np.array(matches, dtype=np.intp).reshape(-1, 2).T
    return np.concatenate([same, columns]), np.concatenate([exact[same], targets])


def _by_spelling(
    names: pd.Index, free: np.ndarray, trained: pd.Index, wanted: np.ndarray, pairs: Sequence[tuple[str, str]]
) -> Iterator[tuple[int, int]]:
    targets, synonyms = defaultdict(list), defaultdict(set)
    for target, name in zip(wanted, trained[wanted], strict=True):
        targets[feature_key(name)].append(target)
    for one, other in pairs:
        synonyms[feature_key(one)].add(feature_key(other))
        synonyms[feature_key(other)].add(feature_key(one))
    for column, key in zip(free, map(feature_key, names[free]), strict=True):
        for candidate in [key] if key in targets else synonyms.get(key, ()):
            yield from ((column, target) for target in targets.get(candidate, ()))


def _by_gene(
    names: pd.Index, free: np.ndarray, trained: pd.Index, wanted: np.ndarray
) -> Iterator[tuple[int, int]]:
    ours = pd.DataFrame({"target": wanted, "gene": symbols(trained).to_numpy()[wanted]}).dropna()
    if ours.empty:
        return
    theirs = pd.DataFrame({"column": free, "gene": symbols(names).to_numpy()[free]}).dropna()
    # Beside a gene's current symbol, an old one of its names is likely to mean something else.
    is_current = names[theirs["column"]].str.upper() == theirs["gene"].str.upper()
    both = theirs[is_current | ~theirs["gene"].isin(theirs["gene"][is_current])].merge(ours, on="gene")
    yield from zip(both["column"], both["target"], strict=True)


def too_few_features(source: str, omic: str, names: pd.Index, trained: pd.Index, found: np.ndarray) -> str:
    """How an error about absent features begins."""
    return (
        f"{source} has {found.sum():,} of the model's {len(found):,} {omic} features: its names look like "
        f"{examples(names[:2])}, those that it lacks like {examples(trained[~found][:2])}."
    )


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
