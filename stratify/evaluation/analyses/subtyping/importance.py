"""The features that tell the subtypes apart, and what is lost without each omic."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch
from scipy import special
from torch import Tensor

from stratify.data.prepare.prepared import Prepared
from stratify.evaluation.analyses.subtyping.study import DRIVERS, MEANING, SubtypeStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Blocks, Folded, NamedFigure, Plot, Table
from stratify.evaluation.options import EvidenceOptions
from stratify.evaluation.statistics import SIGNIFICANCE
from stratify.evaluation.statistics.discriminant import held_out_likelihoods
from stratify.evaluation.text import join
from stratify.functional.blocks import Columns
from stratify.methods.subtyping.space import centred, centred_columns

MIN_LOSS = 0.02  # a smaller share of the patients is not worth a sentence
MIN_GAIN = 0.1  # over always guessing the largest subtype; below it, there is nothing to lose
TOP_SHARE = 0.25


@dataclass
class Importance(Analysis[SubtypeStudy]):
    section = DRIVERS
    paragraph = MEANING

    features: pd.DataFrame
    omics: pd.DataFrame
    recognised: float  # the share of held-out patients that all omics together assign to their own subtype
    by_guessing: float
    n_trees: int
    sample_clause: str
    of_known_classes: bool = False  # then `recognised` counts the model's own calls, and is no accuracy

    @classmethod
    def run(cls, study: SubtypeStudy) -> Self | None:
        # Nothing can be learned about subtypes of one patient.
        if not study.has_groups or len(study.sampled) < 2 * study.k:
            return None
        study.announce("Finding what drives the subtypes")
        features = explained_variance(study.prepared_sample, study.sampled)
        omics, recognised = omic_losses(study)
        if study.options.trees:
            features["gini"] = forest_importance(study.prepared_sample, study.sampled, study.options)
            omics = omics.join(forest_shares(features))
        return cls(
            features.sort_values("importance", ascending=False, kind="stable", ignore_index=True),
            omics.sort_values(["lost", "alone"], ascending=False),
            recognised,
            study.sampled.value_counts(normalize=True).max(),
            study.options.trees,
            study.sample_clause,
            study.fitted_model is not study.clustering_model,
        )

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"feature_importance": self.features, "omic_contributions": self.omics}

    def answer(self) -> list[str]:
        omics = self.omics
        if (
            self.of_known_classes
            or len(omics) < 2
            or self.recognised - self.by_guessing < MIN_GAIN * (1 - self.by_guessing)
        ):
            return []
        needed = omics[(omics["lost"] >= MIN_LOSS) & (omics["p"] <= SIGNIFICANCE / len(omics))]
        if needed.empty:
            return [
                f"No one omic is clearly needed: {self.recognised:.0%} of patients can be assigned their subtype "
                f"from all of them, and at least {omics['without'].min():.0%} without any one."
            ]
        falls = join(
            f"{share:.0%} if {name} is left out" for name, share in needed["without"].head(3).items()
        )
        return [
            f"From all omics, {self.recognised:.0%} of patients can be assigned their subtype, but {falls}."
        ]

    def blocks(self) -> Blocks:
        top_features = Table(self.features, "The features whose variance the subtypes explain best.", 12)
        if len(self.omics) < 2:
            return [Folded("Top features", [top_features])]
        draw = NamedFigure("plot_omic_contributions", contributions=self.omics)
        caption = "How many held-out patients a linear classifier assigns to their own subtype."
        omics = Plot("omic_contributions", draw, caption, (2.7, max(2, 0.35 * len(self.omics))))
        caption = "The same shares. Alone is among the patients who have the omic, and p tests the loss."
        return [Folded("Which omics and features matter", [omics, Table(self.omics, caption), top_features])]

    def methods(self, cited: str) -> str:
        text = f"Features were ranked by the share of their variance that the subtypes explain{self.sample_clause}."
        if self.n_trees:
            text += f" Gini importance is from a random forest of {self.n_trees:,} trees."
        if len(self.omics) > 1:
            text += " Omics were judged by the cross-validated accuracy of linear discriminants with and without each."
        return text


def explained_variance(prepared: Prepared, groups: pd.Series) -> pd.DataFrame:
    """Each feature's `importance`: the share of its variance between the subtypes, less what chance gives."""
    codes = torch.tensor(groups.cat.codes.to_numpy(np.int64), device=prepared.present.device)
    tables = []
    for (omic, values), present in zip(prepared.omics.items(), prepared.present.T, strict=True):
        members = torch.nn.functional.one_hot(codes).T.to(values.dtype) * present
        members = members[members.any(1)]
        unexplained = 1 - _share_between(centred_columns(values, present), members)
        n = int(present.sum())
        shares = (1 - unexplained * (n - 1) / (n - len(members))).nan_to_num(0, 0).clamp(0, 1).cpu().numpy()
        tables.append(pd.DataFrame({"omic": omic, "feature": prepared.features[omic], "importance": shares}))
    return pd.concat(tables, ignore_index=True)


def _share_between(values: Columns, members: Tensor) -> Tensor:
    """(p,) shares of the centred features' squares that lie between the groups of (K, n) indicators."""
    weights = members / members.sum(1, keepdim=True).sqrt()
    return values.join(lambda block, _: (weights @ block).square().sum(0) / block.square().sum(0)).nan_to_num(
        0, 0
    )


def omic_losses(study: SubtypeStudy) -> tuple[pd.DataFrame, float]:
    """The share of held-out patients who get their own subtype from each omic alone, without it, and from all.

    Each omic gives every patient who has it a likelihood of each subtype, and these are multiplied.
    """
    codes, present = study.sampled.cat.codes.to_numpy(np.int64), study.scorer.space.present.numpy()
    rng, evidence = (
        np.random.default_rng(study.options.seed),
        np.zeros((present.shape[1], len(codes), study.k)),
    )
    for place, has in enumerate(present.T):
        evidence[place, has] = held_out_likelihoods(
            study.omic_components[place].double().numpy(), codes[has], study.k, rng
        )
    prior = np.log(np.bincount(codes, minlength=study.k) + 0.5)
    together = evidence.sum(0) + prior
    right, without, alone = (
        scores.argmax(-1) == codes for scores in (together, together - evidence, evidence + prior)
    )
    lost, gained = (right & ~without).sum(1), (~right & without).sum(1)
    table = {
        "features": [len(names) for names in study.prepared.features.values()],
        "alone": (alone & present.T).sum(1) / present.sum(0).clip(1),
        "without": without.mean(1),
        "lost": (lost - gained) / len(codes),
        "p": special.bdtr(gained, lost + gained, 0.5),  # McNemar's exact test, one-sided
    }
    return pd.DataFrame(table, pd.Index(study.prepared.omics, name="omic")), float(right.mean())


def forest_importance(prepared: Prepared, groups: pd.Series, options: EvidenceOptions) -> np.ndarray:
    """Each feature's Gini importance in a random forest that learns the subtypes, as in the iCluF paper."""
    from sklearn.ensemble import RandomForestClassifier

    omics = zip(prepared.omics.values(), prepared.present.T, strict=True)
    blocks = [centred(values, present) for values, present in omics]
    # The forest takes values less than 1e-7 apart for equal, so an omic in tiny units is scaled up.
    features = torch.cat([block.div_(block.amax().clamp(1e-30, 1)).T for block in blocks]).cpu().numpy().T
    forest = RandomForestClassifier(options.trees, random_state=options.seed % 2**32)
    return forest.fit(features, groups.cat.codes).feature_importances_


def forest_shares(features: pd.DataFrame) -> pd.DataFrame:
    """Each omic's share of the Gini importance: over all its features, and over its top quarter."""
    by_omic = features.groupby("omic", sort=False)["gini"]
    top = by_omic.agg(lambda values: values.nlargest(int(np.ceil(TOP_SHARE * len(values)))).sum())
    total = by_omic.sum()
    return pd.DataFrame({"share": total / total.sum(), "top_quarter_share": top / top.sum()})
