"""The features that the heatmaps and the oncoprint show, in each patient."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch

from stratify.data.cohort import Cohort
from stratify.data.genes import symbols
from stratify.data.prepare.prepared import Prepared
from stratify.evaluation.analyses.subtyping.clinical import ClinicalAssociation
from stratify.evaluation.analyses.subtyping.markers import Markers
from stratify.evaluation.analyses.subtyping.mutations import Mutations
from stratify.evaluation.analyses.subtyping.study import DRIVERS, SubtypeStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Blocks, NamedFigure, Plot

MARKER_ROWS, ROWS_PER_OMIC, ONCOPRINT_ROWS = 48, 30, 20  # but each subtype gets a row in each omic
WIDTH, ROW_HEIGHT, MAX_HEIGHT = 4.6, 0.115, 9.5  # inches
MIN_COHENS_D, MIN_ROWS = 0.5, 3  # a weaker marker is drawn only to give an omic that many rows
GENE_ID = re.compile(r".*ENSG\d{11}.*|X?\d+|.+[|_]\d+")


@dataclass
class Heatmaps(Analysis[SubtypeStudy]):
    section = DRIVERS

    # Both have a column per patient, and a row per omic and feature.
    profiles: pd.DataFrame  # z-scores of the measured omics' markers, in the sampled patients
    calls: pd.DataFrame  # the 0/1 features that differ most
    labels: pd.Series
    tracks: pd.DataFrame  # clinical columns to draw above them

    @classmethod
    def run(cls, study: SubtypeStudy) -> Self | None:
        markers, mutations, clinical = (
            study.result(Markers),
            study.result(Mutations),
            study.result(ClinicalAssociation),
        )
        profiles = marker_profiles(study.prepared_sample, markers.table) if markers else pd.DataFrame()
        calls = mutation_calls(study.cohort, mutations.enrichment) if mutations else pd.DataFrame()
        if profiles.empty and calls.empty:
            return None
        return cls(
            profiles,
            calls,
            study.labels,
            clinical.tracks if clinical else pd.DataFrame(index=study.labels.index),
        )

    def blocks(self) -> Blocks:
        common, plots = {"labels": self.labels, "tracks": self.tracks}, []
        if not self.profiles.empty:
            caption = "Each subtype's strongest markers, with a column per patient."
            caption += " Grey marks patients who lack the omic." * bool(self.profiles.isna().any(axis=None))
            draw = NamedFigure("plot_markers", profiles=self.profiles, **common)
            plots.append(Plot("markers", draw, caption, self._size(self.profiles)))
        if not self.calls.empty:
            caption = (
                "The alterations that differ most between the subtypes, and the share of patients with each."
            )
            caption += " White marks patients who were not tested." * bool(self.calls.isna().any(axis=None))
            draw = NamedFigure("plot_oncoprint", calls=self.calls, **common)
            plots.append(Plot("oncoprint", draw, caption, self._size(self.calls)))
        return plots

    def _size(self, values: pd.DataFrame) -> tuple[float, float]:
        n_omics = len(values.index.unique(0))
        return WIDTH, min(
            ROW_HEIGHT * (len(values) + 1.6 * n_omics + 1.15 * (1 + self.tracks.shape[1])), MAX_HEIGHT
        )


def marker_profiles(prepared: Prepared, markers: pd.DataFrame) -> pd.DataFrame:
    """Z-scores of each subtype's strongest markers, up and down by turns, in each omic that is not 0/1."""
    omics = [name for name in markers["omic"].unique() if prepared.kinds[name] != "binary"]
    blocks = {}
    for (omic, values), present in zip(prepared.omics.items(), prepared.present.T, strict=True):
        if omic not in omics:
            continue
        n_rows = min(ROWS_PER_OMIC, MARKER_ROWS // len(omics))
        rows = _strongest(markers[markers["omic"] == omic], "effect_size", n_rows)
        size = rows["effect_size"].abs()
        rows = rows[size >= min(MIN_COHENS_D, size.nlargest(MIN_ROWS).min())]
        columns = torch.as_tensor(prepared.features[omic].get_indexer(rows["feature"]), device=values.device)
        block = pd.DataFrame(
            values[:, columns].where(present[:, None], torch.nan).cpu().numpy(), prepared.patients
        )
        blocks[omic] = ((block - block.mean()) / block.std().replace(0, 1)).T.set_axis(feature_titles(rows))
    return pd.concat(blocks) if blocks else pd.DataFrame()


def mutation_calls(cohort: Cohort, enrichment: pd.DataFrame) -> pd.DataFrame:
    """0, 1 or missing, for the features that are most enriched in each subtype."""
    enriched = enrichment[enrichment["effect"] > 0]
    chosen = _strongest(
        enriched.assign(score=-np.log(enriched["p"].clip(1e-300)) + enriched["effect"]),
        "score",
        max(ONCOPRINT_ROWS, 2 * enriched["subtype"].nunique()),
    )
    blocks = {}
    for omic, rows in chosen.groupby("omic"):
        values = cohort.omics[omic][rows["feature"]].reindex(cohort.patients)
        blocks[omic] = values.clip(0, 1).T.set_axis(feature_titles(rows))
    return pd.concat(blocks) if blocks else pd.DataFrame()


def feature_titles(table: pd.DataFrame) -> list[str]:
    """The features' names, but the `gene` symbol in place of a name that holds an Ensembl or Entrez id."""
    names = [str(name) for name in table["feature"]]
    if not any(map(GENE_ID.fullmatch, names)):
        return names
    genes = table["gene"] if "gene" in table else symbols(names)
    return [
        gene if pd.notna(gene) and GENE_ID.fullmatch(name) else name
        for name, gene in zip(names, genes, strict=True)
    ]


def _strongest(table: pd.DataFrame, column: str, n_rows: int) -> pd.DataFrame:
    """The subtypes take rows by turns, one at least. Each feature stands where it is strongest."""
    # Of two subtypes, what is down in one is as much up in the other, and stands there.
    table = table.assign(strength=table[column].abs() * np.where(table[column] > 0, 1, 0.999))
    table = table.sort_values("strength", ascending=False, kind="stable").drop_duplicates(["omic", "feature"])
    turn = table.groupby([table["subtype"], table[column] > 0], observed=True).cumcount()
    table = table.iloc[np.argsort(turn, kind="stable")]
    turn = table.groupby("subtype", observed=True).cumcount()
    table = table.iloc[np.argsort(turn, kind="stable")].head(max(n_rows, table["subtype"].nunique()))
    return table.sort_values(["subtype", column], ascending=[True, False])
