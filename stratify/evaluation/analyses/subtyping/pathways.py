"""The gene sets that are up or down in each subtype."""

import re
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from stratify.data.genes import entrez_ids, name_key
from stratify.data.io.gene_sets import HALLMARK, HALLMARK_PAPER, read_gene_sets, set_title
from stratify.data.prepare.kinds import GENOMIC_NAME, METHYLATION_NAME
from stratify.data.prepare.prepared import Prepared
from stratify.evaluation.analyses.subtyping.study import DRIVERS, SubtypeStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Blocks, Folded, NamedFigure, Plot, Table, matrix_size
from stratify.evaluation.statistics import SIGNIFICANCE
from stratify.evaluation.statistics.association import adjust_p
from stratify.evaluation.statistics.enrichment import compare_scores, set_scores
from stratify.evaluation.text import join

MIN_GENES = 10  # of a set among an omic's features, and as many outside it
SETS_SHOWN, SETS_DRAWN = 6, 24
COLUMNS = ["subtype", "omic", "gene_set", "score", "p", "p_adjusted", "genes"]


@dataclass
class Pathways(Analysis[SubtypeStudy]):
    section = DRIVERS

    table: pd.DataFrame  # a row for each subtype, omic and set, from highest to lowest
    scores: dict[str, pd.DataFrame]  # by omic, the main one first: patients by sets
    skipped: list[str]  # the omics with too few genes
    sources: list[str]
    measures_activity: bool  # whether the main omic does, as mRNA does and methylation does not

    @classmethod
    def run(cls, study: SubtypeStudy) -> Self | None:
        if not (sources := list(study.options.gene_sets)) or not study.has_groups:
            return None
        study.announce("Scoring gene sets")
        prepared = study.prepared
        scores, sizes = pathway_scores(prepared, read_gene_sets(sources))
        if not scores:
            study.notes.append(
                f"Gene sets were not tested: too few names in {join(prepared.omics, last='or')} are genes of "
                f"a set, which needs {MIN_GENES}."
            )
            return None
        tables = [
            compare_scores(values, study.labels[values.index])
            .join(sizes[omic], on="gene_set")
            .assign(omic=omic)
            for omic, values in scores.items()
        ]
        table = pd.concat(part.sort_values("score", ascending=False) for part in tables)
        if table.empty:
            return None
        table["subtype"] = table["subtype"].astype(study.labels.dtype)
        table = table.assign(p_adjusted=adjust_p(table["p"])).sort_values(
            "subtype", kind="stable", ignore_index=True
        )
        skipped, main = [omic for omic in prepared.omics if omic not in scores], next(iter(scores))
        return cls(
            table[COLUMNS], scores, skipped, sources, _distance_from_activity(main, prepared.kinds[main]) < 2
        )

    @property
    def main_omic(self) -> str:
        """The omic that says most about the activity of genes."""
        return next(iter(self.scores))

    def top(self, subtype: object, count: int = SETS_SHOWN) -> pd.DataFrame:
        """A subtype's significant sets in the main omic, the strongest first, whether up or down."""
        table = self.table
        found = (
            (table["subtype"] == subtype)
            & (table["omic"] == self.main_omic)
            & (table["p_adjusted"] < SIGNIFICANCE)
        )
        return table[found].sort_values("score", key=abs, ascending=False).head(count)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"pathways": self.table, "pathway_scores": pd.concat(self.scores, names=["omic", "patient"])}

    def blocks(self) -> Blocks:
        shown = pd.concat(self.top(subtype) for subtype in self.table["subtype"].unique())
        skipped = (
            f" No set has enough of its genes in {join(self.skipped, last='or')}." if self.skipped else ""
        )
        if shown.empty:
            return [f"No gene set differs significantly between the subtypes in {self.main_omic}.{skipped}"]
        caption = (
            f"Gene sets in {self.main_omic}: by how many standard deviations their genes are higher than in other "
            f"patients, beyond the shift of the other genes. A dot marks an adjusted p under {SIGNIFICANCE}."
        )
        scores, significant = self.matrices()
        draw = NamedFigure("plot_pathways", scores=scores, significant=significant)
        table = Table(shown.reset_index(drop=True), skipped.strip(), len(shown))
        return [
            Plot("pathways", draw, caption, matrix_size(scores)),
            Folded("Each subtype's top gene sets", [table]),
        ]

    def matrices(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The main omic's scores of each subtype's (columns) top sets (rows), and which are significant."""
        subtypes, table = (
            self.table["subtype"].cat.categories,
            self.table[self.table["omic"] == self.main_omic],
        )
        top = pd.concat(self.top(subtype, SETS_DRAWN).reset_index() for subtype in subtypes)
        names = top.sort_index(kind="stable")["gene_set"].unique()[:SETS_DRAWN]
        scores, p = (
            table.pivot(index="gene_set", columns="subtype", values=name).reindex(names, columns=subtypes)
            for name in ("score", "p_adjusted")
        )
        order = np.lexsort([-scores.max(axis=1), scores.fillna(-np.inf).to_numpy().argmax(1)])
        return scores.iloc[order].rename(index=set_title), p.iloc[order].rename(
            index=set_title
        ) < SIGNIFICANCE

    def citations(self) -> list[str]:
        return [HALLMARK_PAPER] if HALLMARK in self.sources else []

    def methods(self, cited: str) -> str:
        names = [
            f"MSigDB's Hallmark collection 7.5.1{cited}"
            if source == HALLMARK
            else re.split(r"[/\\]", source)[-1]
            for source in self.sources
        ]
        return (
            f"Gene sets from {join(names)} were scored in each patient as the mean z-score of their genes less "
            f"that of the others, in {join(self.scores)}, and compared by Wilcoxon tests of each subtype against "
            "the rest."
        )


def pathway_scores(
    prepared: Prepared, sets: dict[str, list[str]]
) -> tuple[dict[str, pd.DataFrame], dict[str, pd.Series]]:
    """For each omic that covers a set: the score of each patient who has it, and each set's number of genes."""
    listed, names = pd.factorize(np.array(list(chain(*sets.values())), dtype=object))
    codes, genes = pd.factorize(_identities(pd.Index(names)))
    rows = np.arange(len(sets)).repeat([len(members) for members in sets.values()])
    # The last column stays empty, for the features that are in no set.
    in_set = sparse.csr_array((np.ones(len(rows)), (rows, codes[listed])), (len(sets), len(genes) + 1)).sign()
    scores, sizes = {}, {}
    for (omic, values), present in zip(prepared.omics.items(), prepared.present.T, strict=True):
        features = _identities(prepared.features[omic])
        members = in_set[:, genes.get_indexer(features)]
        own = pd.factorize(features)[0]
        weights = 1 / np.bincount(own)[own]  # the probes of one gene count as one
        counts = pd.Series(np.rint(members @ weights).astype(int), list(sets), name="genes")
        covered = counts.between(MIN_GENES, features.nunique() - MIN_GENES).to_numpy()
        if covered.any() and present.sum() > 1:
            table = set_scores(values if present.all() else values[present], members[covered], weights)
            sizes[omic] = counts[covered]
            scores[omic] = pd.DataFrame(
                table, prepared.patients[present.cpu().numpy()], sizes[omic].index, "float32"
            )
    order = sorted(
        scores, key=lambda omic: (_distance_from_activity(omic, prepared.kinds[omic]), -sizes[omic].sum())
    )
    return {omic: scores[omic] for omic in order}, sizes


def _identities(names: pd.Index) -> pd.Index:
    """Entrez ids. What is no human gene, such as a miRNA in a user's sets, is matched by its name."""
    ids = entrez_ids(names).tolist()
    return pd.Index(
        [name_key(str(name)) if gene is pd.NA else gene for name, gene in zip(names, ids, strict=True)],
        dtype=object,
    )


def _distance_from_activity(omic: str, kind: str) -> int:
    if kind == "binary" or METHYLATION_NAME.search(omic):
        return 3
    return 2 if GENOMIC_NAME.search(omic) else 0 if re.search("rna|expr", omic, re.IGNORECASE) else 1
