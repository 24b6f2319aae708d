"""The reported number of subtypes beside the others that the model tried."""

from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from stratify.evaluation.analyses.subtyping.study import REALITY, VERDICT, SubtypeStudy
from stratify.evaluation.analyses.subtyping.survival import SurvivalScores
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import SMALL_PLOT, Block, Blocks, NamedFigure, Plot, Table
from stratify.methods.subtyping.clustering import finer_k
from stratify.methods.subtyping.subtyper import Subtyper


@dataclass
class ByK(Analysis[SubtypeStudy]):
    section = REALITY
    paragraph = VERDICT

    table: pd.DataFrame  # a row per K
    model: Subtyper
    labels: pd.Series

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
        if (own := model.k_scores_) is not None:
            table[_name(own)] = own
            table.insert(1, _name(own), table.pop(_name(own)))
        return cls(table, model, study.labels)

    def answer(self) -> list[str]:
        k, scores = self.model.n_clusters_, self.model.k_scores_
        if self.model.n_clusters != "auto" or scores is None or (finer := finer_k(scores, k)) is None:
            return []
        return [
            f"A finer division, into {finer}, is nearly as good "
            f"({_name(scores)} {scores[finer]:.2f} against {scores[k]:.2f})."
        ]

    def methods(self, cited: str) -> str:
        if self.model.n_clusters != "auto" or (scores := self.model.k_scores_) is None:
            return ""
        return (
            f"K was chosen by its {_name(scores)} score, from {scores.index.min()} to {scores.index.max()}."
        )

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
        if scores is not None:
            draw = NamedFigure("plot_k_selection", by_k=table, chosen=self.model.n_clusters_, scores=scores)
            caption = (
                f"The {_name(scores)} score, by which K was chosen. The dashed line marks the K reported."
            )
            blocks.append(Plot("k_selection", draw, caption, SMALL_PLOT))
            # A second measure beside it would suggest another K.
            table = (
                table if _name(scores) == "silhouette" else table.drop(columns="silhouette", errors="ignore")
            )
        if len(table) > 1:
            draw = NamedFigure("plot_splits", labels_by_k=self.model.labels_by_k_, labels=self.labels)
            caption = "How the subtypes split as K grows. Patients have the colour of their reported subtype."
            blocks.append(Plot("splits", draw, caption, (3.0, SMALL_PLOT[1])))
        if (silhouettes := self.model.silhouette_by_iteration_) is not None:
            draw = NamedFigure("plot_silhouette_by_iteration", silhouettes=silhouettes)
            blocks.append(
                Plot("silhouette_by_iteration", draw, "Silhouette as the fusion goes on.", SMALL_PLOT)
            )
        if len(table) > 1:
            caption = "Other numbers of subtypes, side by side."
            if "logrank_p" in table:
                caption += " Choosing K by its log-rank p would make that p invalid."
            blocks.append(Table(table, caption))
        return blocks


def _name(scores: pd.Series) -> str:
    return str(scores.name or "own")
