"""The features and omics that a random forest uses to tell the subtypes apart."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch

from stratify.data.prepare.prepared import Prepared
from stratify.evaluation.analyses.subtyping.study import DRIVERS, MEANING, SubtypeStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Blocks, NamedFigure, Plot, Table
from stratify.evaluation.options import EvidenceOptions
from stratify.methods.subtyping.space import centred

QUICK_DRAW, QUICK_DRAW_PER_SUBTYPE = 200, 20  # patients that each tree of the default forest draws
TOP_SHARE = 0.25


@dataclass
class Importance(Analysis[SubtypeStudy]):
    section = DRIVERS
    paragraph = MEANING

    features: pd.DataFrame
    omics: pd.DataFrame
    omic_weights: pd.Series | None  # the method's own
    n_trees: int
    sample_clause: str

    @classmethod
    def run(cls, study: SubtypeStudy) -> Self | None:
        # A forest cannot learn subtypes of one patient.
        if not study.options.trees or not study.has_groups or len(study.sampled) < 2 * study.k:
            return None
        study.announce("Finding what drives the subtypes")
        features = forest_importance(study.prepared_sample, study.sampled, study.options)
        weights = None if study.fitted_model is None else study.fitted_model.omic_weights_
        return cls(features, omic_contributions(features), weights, study.options.trees, study.sample_clause)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"feature_importance": self.features, "omic_contributions": self.omics}

    def answer(self) -> list[str]:
        shares = self.omics["share"]
        if len(shares) < 2 or shares.isna().any():
            return []
        return [
            f"Of the omics, {shares.idxmax()} does most to tell them apart ({shares.max():.0%} of the importance)."
        ]

    def blocks(self) -> Blocks:
        draw = NamedFigure("plot_importance", importance=self.features)
        caption = "The forest's top features. Correlated features share importance, so their order is rough."
        top_features = Plot("feature_importance", draw, caption, (2.7, 2))
        if len(self.omics) < 2:
            return [top_features]
        draw = NamedFigure("plot_omic_contributions", contributions=self.omics, weights=self.omic_weights)
        caption = "Each omic's share of the importance in a random forest, beside its share of the features."
        return [
            Plot("omic_contributions", draw, caption, (2.7, max(2, 0.3 * len(self.omics)))),
            top_features,
            Table(self.omics, "Importance by omic", folded=True),
        ]

    def methods(self, cited: str) -> str:
        return (
            f"Features were ranked by Gini importance in a random forest of {self.n_trees} trees"
            f"{self.sample_clause}."
        )


def forest_importance(prepared: Prepared, groups: pd.Series, options: EvidenceOptions) -> pd.DataFrame:
    """Each feature's Gini importance in a random forest that learns the subtypes, the largest first."""
    from sklearn.ensemble import RandomForestClassifier

    omics = zip(prepared.omics.values(), prepared.present.T, strict=True)
    blocks = [centred(values, present) for values, present in omics]
    # The forest takes values less than 1e-7 apart for equal, so an omic in tiny units is scaled up.
    features = torch.cat([block.div_(block.amax().clamp(1e-30, 1)).T for block in blocks]).cpu().numpy().T
    draw = max(QUICK_DRAW, QUICK_DRAW_PER_SUBTYPE * groups.nunique())
    quick = options.trees <= EvidenceOptions.trees and draw < len(groups)
    forest = RandomForestClassifier(
        options.trees, max_samples=draw if quick else None, random_state=options.seed % 2**32
    ).fit(features, groups.cat.codes)
    table = pd.DataFrame(
        {
            "omic": np.repeat(list(prepared.features), [len(names) for names in prepared.features.values()]),
            "feature": np.concatenate([names.to_numpy(object) for names in prepared.features.values()]),
            "importance": forest.feature_importances_,
        }
    )
    return table.sort_values("importance", ascending=False, kind="stable", ignore_index=True)


def omic_contributions(importance: pd.DataFrame) -> pd.DataFrame:
    """Each omic's share of the importance: over all its features, and over its top quarter as in iCluF."""
    by_omic = importance.groupby("omic", sort=False)["importance"]
    top = by_omic.agg(lambda values: values.nlargest(int(np.ceil(TOP_SHARE * len(values)))).sum())
    total = by_omic.sum()
    table = {"features": by_omic.size(), "share": total / total.sum(), "top_quarter_share": top / top.sum()}
    return pd.DataFrame(table).sort_values("share", ascending=False)
