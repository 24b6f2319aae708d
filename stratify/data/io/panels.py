"""Gene panels: a gene that was not on a sample's panel is unknown, and not unmutated."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from stratify.data.clinical.endpoints import column_key
from stratify.data.io.formats.numbers import is_gap
from stratify.data.io.study import COPY_NUMBER_NAME, read_fields, study_meta
from stratify.data.io.tables import read_text_table
from stratify.data.wording import count, examples
from stratify.errors import InputError

ALL_GENES = "whole exome"
WHOLE = re.compile(r"w[xeg]s|whole.?(exome|genome).*|exome", flags=re.IGNORECASE)
PANEL_COLUMN = re.compile(
    r"(gene|seq|sequencing|ngs|targeted|capture)*panel(id|name|version|type)?|seqassayid"
)
# The gaps of a rarer panel are too few to make a subtype, and its genes do not limit the others'.
MIN_PANEL_SHARE = 0.05


def on_panels(
    frame: pd.DataFrame, file: Path, clinical: Iterable[pd.DataFrame] = ()
) -> tuple[pd.DataFrame, list[str]]:
    """Keep the genes of a study's calls (samples in rows) that all of the usual panels cover."""
    is_maf = frame.attrs["format"] == "MAF"
    of_mutations = is_maf or "mutation" in file.name.lower()
    if not of_mutations and not COPY_NUMBER_NAME.match(file.name.lower()):
        return frame, []
    panels = _from_matrix(file, ["mutations"] if of_mutations else ["cna", "gistic"])
    attrs = frame.attrs
    if panels is None:
        panels = _from_clinical(clinical, frame.index)
    elif is_maf:  # a sample with a panel was sequenced, even if nothing was found
        sequenced = panels.index[~panels.map(is_gap)].difference(frame.index, sort=False)
        frame = pd.concat([frame, pd.DataFrame(np.float32(0), sequenced, frame.columns)])
        frame.attrs = attrs
    panels = panels.reindex(frame.index).fillna("")
    panels = panels.map(lambda name: ALL_GENES if is_gap(name) or WHOLE.fullmatch(name) else name)
    shares = panels.value_counts(normalize=True).sort_index()
    if len(shares) < 2:
        return frame, []

    lists = {ALL_GENES: list(frame.columns)} | _gene_lists(file.parent)
    if unknown := [name for name in shares.index if name not in lists]:
        raise InputError(
            f"{file.name} comes from several gene panels ({examples(shares.index, 10)}), which would become the "
            f"subtypes. Add the gene list of {examples(unknown, 10)} as a file data_gene_panel_NAME.txt with the "
            "lines 'stable_id: NAME' and 'gene_list: GENE GENE ...', or leave this omic out."
        )
    covered = {name: frame.columns.isin(lists[name]) for name in shares.index}
    usual = shares.index[shares >= min(MIN_PANEL_SHARE, shares.max())]
    common = np.all([covered[name] for name in usual], axis=0)
    if not common.any():
        raise InputError(
            f"{file.name}: no altered gene is on all of the panels {examples(usual, 10)}. Keep one panel's samples."
        )
    values = frame.to_numpy()[:, common]
    for name, genes in covered.items():
        values[np.ix_(panels == name, ~genes[common])] = np.nan
    kept = pd.DataFrame(np.ascontiguousarray(values), frame.index, frame.columns[common], copy=False)
    kept.attrs = attrs
    return kept, [
        f"{file.name}: kept the {count(common.sum(), 'gene')} of {len(common):,} that the panels "
        f"{examples(usual, 10)} all cover."
    ]


def _from_matrix(file: Path, profiles: list[str]) -> pd.Series | None:
    metas = study_meta(file.parent)
    named = [
        file.parent / name for name, meta in metas.items() if meta.get("datatype") == "GENE_PANEL_MATRIX"
    ]
    profiles = [column_key(metas.get(file.name, {}).get("stable_id", profiles[0])), *profiles]
    for matrix in (*named, *sorted(file.parent.glob("*gene*_matrix*.txt"))):
        if matrix.is_file() and (matrix in named or re.search("panel|data_gene_matrix", matrix.name)):
            table = read_text_table(matrix).rename(columns=column_key)
            for profile in filter(table.__contains__, profiles):
                return table[profile].groupby(table.iloc[:, 0].to_numpy(), sort=False).first()
    return None


def _from_clinical(tables: Iterable[pd.DataFrame], samples: pd.Index) -> pd.Series:
    for table in tables:
        for name, column in table.items():
            if PANEL_COLUMN.fullmatch(column_key(name)) and samples.isin(table.index).any():
                known = column.dropna().astype(str)
                known = known[~known.map(is_gap) & ~known.index.duplicated()]
                # A sample without a row says nothing of a second panel.
                return known.reindex(samples.unique()).fillna(known.mode()[0]) if len(known) else known
    return pd.Series(dtype=object)


def _gene_lists(folder: Path) -> dict[str, list[str]]:
    files = sorted({*folder.glob("*panel*.txt"), *folder.glob("*panel*/*.txt")})
    fields = (fields for fields in map(read_fields, files) if "gene_list" in fields)
    return {panel.get("stable_id", ""): panel["gene_list"].split() for panel in fields}
