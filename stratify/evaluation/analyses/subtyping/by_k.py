"""The reported number of subtypes beside the others that the model tried."""

from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from stratify.evaluation.analyses.subtyping.stability import SubtypeStability
from stratify.evaluation.analyses.subtyping.study import REALITY, SubtypeStudy
from stratify.evaluation.analyses.subtyping.survival import SurvivalScores
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import SMALL_PLOT, Block, Blocks, NamedFigure, Plot, Table
from stratify.methods.subtyping.subtyper import Subtyper


@dataclass
class ByK(Analysis[SubtypeStudy]):
    section = REALITY

    table: pd.DataFrame  # a row per K
    model: Subtyper

    @classmethod
    def run(cls, study: SubtypeStudy) -> Self | None:
        if (model := study.fitted_model) is None or not study.has_groups:
            return None
        survival, rows = study.result(SurvivalScores), {}
        for k, labels in model.labels_by_k_.loc[study.labels.index].items():
            if k == study.k:
                scores = study.scores | (survival.scores if survival else {})
            else:
                scores = study.scorer(labels, survival=not model.saw_survival_)
            rows[k] = {"sizes": " / ".join(map(str, labels.value_counts()))}
            rows[k] |= {name: scores[name] for name in ("silhouette", "ari", "logrank_p") if name in scores}
        table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("k").sort_index()
        if stability := study.result(SubtypeStability):
            table.insert(2, "stability", stability.ari.mean())
        return cls(table, model)

    def metrics(self) -> dict[str, Any]:
        by_k = {
            str(k): {name: float(value) for name, value in row.dropna().items()}
            for k, row in self.table.drop(columns="sizes").iterrows()
        }
        return {"by_k": by_k} if len(by_k) > 1 else {}

    def tables(self) -> dict[str, pd.DataFrame]:
        labels = self.model.labels_by_k_.add_prefix("k")
        return {"by_k": self.table} | ({"labels_by_k": labels} if len(self.table) > 1 else {})

    def blocks(self) -> Blocks:
        blocks: list[Block] = []
        table, scores = self.table, self.model.k_scores_
        if len(table) > 1 or scores is not None:
            draw = NamedFigure("plot_k_selection", by_k=table, chosen=self.model.n_clusters_, scores=scores)
            caption = "Scores for each number of subtypes. The dashed line marks the one reported."
            if scores is not None and scores.name:
                caption += f" The method's score is the {scores.name}."
            blocks.append(Plot("k_selection", draw, caption, SMALL_PLOT))
        if (silhouettes := self.model.silhouette_by_iteration_) is not None:
            draw = NamedFigure("plot_silhouette_by_iteration", silhouettes=silhouettes)
            blocks.append(
                Plot("silhouette_by_iteration", draw, "Silhouette as the fusion goes on.", SMALL_PLOT)
            )
        if len(table) > 1:
            caption = (
                "Other numbers of subtypes, side by side. Stability is the mean ARI of refits on subsamples."
            )
            if "logrank_p" in table:
                caption += " Choosing K by its log-rank p would make that p invalid."
            blocks.append(Table(table, caption))
        return blocks
