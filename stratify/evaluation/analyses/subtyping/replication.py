"""Whether a new cohort shows the subtypes that a model was fitted on, and which."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stratify.data.prepare.prepared import Prepared
from stratify.evaluation.analyses.subtyping.study import REPLICATION, SubtypeStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Blocks, Caution, NamedFigure, Plot, Table, Text
from stratify.evaluation.statistics import SIGNIFICANCE
from stratify.evaluation.statistics.association import adjust_p
from stratify.evaluation.statistics.replication import MIN_FEATURES, MIN_PATIENTS, replication_tests
from stratify.evaluation.text import count, join, subtype_name
from stratify.functional.sampling import sample_rows
from stratify.methods.centroids import MAX_Z, Centroids

DRAWS = 999
MAX_FEATURES, MAX_PATIENTS = 500, 3000
MIN_CORRELATION = 0.5  # among hundreds of features, a faint likeness is significant too
# Where one split dominates a cohort, shuffled profiles find it too, and no in-group proportion is significant.
# It then suffices that neighbours lie outside a subtype this often, relative to chance.
MAX_STRAYS = 0.1
COHESIVE, LOOSE, ABSENT, FEW, EMPTY = "replicates", "profile only", "not found", "too few", "empty"
VERDICTS = {
    COHESIVE: "With the training profile, and cohesive",
    LOOSE: "With the training profile, but not clearly cohesive",
    ABSENT: "Called, but without the training profile",
    FEW: "Too few patients to test",
    EMPTY: "Empty",
}
CITATION = (
    "Kapp AV, Tibshirani R. Are clusters found in one dataset present in another dataset? "
    "Biostatistics 8, 9-31 (2007)."
)


@dataclass
class Replication(Analysis[SubtypeStudy]):
    section = REPLICATION
    answers_first = True

    table: pd.DataFrame  # a row for each training subtype
    n_features: int
    n_seen: int  # patients whose ids were in the fit

    @classmethod
    def run(cls, study: SubtypeStudy) -> Self | None:
        if study.model is None or study.fitted_model is not None:
            return None
        if (centroids := study.model.centroids_) is None:
            study.notes.append(
                "This model was saved without its subtypes' profiles. Refit it to test replication."
            )
            return None
        subtypes = pd.Index(centroids.subtypes_, name="subtype")
        codes = torch.from_numpy(subtypes.get_indexer(study.labels.to_numpy()))
        if (codes < 0).any():  # these are not the model's subtypes
            return None
        generator, sizes = study.options.generator(), codes.bincount(minlength=len(subtypes)).numpy()
        rows = sample_rows(len(codes), MAX_PATIENTS, generator)
        z, means, omics = _informative_features(study.model_input, rows, centroids)
        table = pd.DataFrame(
            {"patients": sizes, "share": sizes / len(codes), "training_share": centroids.shares_}
        )
        table = table.join(replication_tests(z, codes[rows], means, omics, DRAWS, generator))
        for name in ("correlation_p", "in_group_p"):
            table[name] = adjust_p(table[name])
        has_profile = (table["correlation_p"] <= SIGNIFICANCE) & (table["correlation"] >= MIN_CORRELATION)
        is_loose = (table["in_group_p"] > SIGNIFICANCE) & (
            1 - table["in_group"] > MAX_STRAYS * (1 - table["share"])
        )
        cases = [sizes == 0, table["correlation"].isna(), ~has_profile, is_loose]
        table.insert(0, "verdict", np.select(cases, [EMPTY, FEW, ABSENT, LOOSE], COHESIVE))
        seen = study.model.was_fitted_on(study.labels.index)
        return cls(table.set_axis(subtypes), len(omics), 0 if seen is None else int(seen.sum()))

    @property
    def replicates(self) -> bool | None:
        """Most subtypes have their training profile, and one at least is cohesive. None if too few can tell."""
        verdicts, sizes = self.table["verdict"], self.table["patients"]
        if verdicts.isin([COHESIVE, LOOSE]).mean() > 0.5 and (verdicts == COHESIVE).any():
            return True
        return None if sizes.sum() < MIN_PATIENTS * len(sizes) or self.n_features < MIN_FEATURES else False

    def metrics(self) -> dict[str, Any]:
        return {"replicates": self.replicates, "replication": self.table["verdict"].rename(str).to_dict()}

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"replication": self.table}

    def answer(self) -> list[Text]:
        if self.replicates is None:
            return ["There are too few patients or features to tell whether the subtypes replicate."]
        sentences = [f"The subtypes {'' if self.replicates else 'do not '}replicate in this cohort."]
        for verdict, words in VERDICTS.items():
            if len(subtypes := self.table.index[self.table["verdict"] == verdict]):
                sentences.append(f"{words}: {join(map(subtype_name, subtypes), 12)}.")
        if self.n_seen:
            sentences.append(
                f"By their ids, {count(self.n_seen, 'patient')} trained the model: this is no independent test."
            )
        text = " ".join(sentences)
        return [
            text if self.replicates else Caution(f"{text} A model gives every patient a subtype regardless.")
        ]

    def blocks(self) -> Blocks:
        tested = self.table.dropna()
        size = (2.2, 0.5 + 0.22 * len(tested))
        plots = [
            Plot(
                f"replication_{name}",
                NamedFigure("plot_replication", table=tested, measure=name, label=label),
                f"{meaning} {_NULL}",
                size,
            )
            for name, (label, meaning) in _MEASURES.items()
        ]
        caption = "Each subtype against the training cohort. P-values are adjusted over the subtypes."
        table = self.table.drop(columns=["correlation_null", "in_group_null"])
        return [*(plots if len(tested) else []), Table(table, caption, max_rows=len(table))]

    def citations(self) -> list[str]:
        return [CITATION]

    def methods(self, cited: str) -> str:
        return (
            f"Replication was tested on the {self.n_features:,} shared features that differed most between the "
            "training subtypes, by the correlation of each subtype's mean profile between the cohorts (significant "
            f"and at least {MIN_CORRELATION}) and by its in-group proportion{cited}. Both were compared with {DRAWS} "
            "groups of the same size, picked by the training profile with its features shuffled."
        )


_MEASURES = {
    "correlation": (
        "Profile correlation",
        "How well each subtype's mean profile agrees with that of training.",
    ),
    "in_group": (
        "In-group proportion",
        "The share of a subtype's patients whose nearest neighbour is in it too.",
    ),
}
_NULL = "Grey bars cover 95% of the groups that shuffled profiles pick."


def _informative_features(
    prepared: Prepared, rows: Tensor, centroids: Centroids
) -> tuple[Tensor, Tensor, Tensor]:
    """These patients' z-scores within their cohort, the centroids, and each feature's omic as a number."""
    names = list(prepared.omics)
    between = [
        centroids.shares_ @ centroids.means_[name].square() * prepared.measured[name].cpu() for name in names
    ]
    least = torch.cat(between).sort(descending=True).values[:MAX_FEATURES][-1].clamp_min(1e-12)
    parts = []
    for number, name in enumerate(names):
        has, chosen = prepared.present.cpu()[rows, number, None], between[number] >= least
        values = prepared.omics[name].cpu()[:, chosen][rows].double()
        centred = has * (values - (has * values).sum(0) / has.sum())
        spread = (centred.square().sum(0) / has.sum()).sqrt()
        varies = spread > 0
        z = (centred / spread)[:, varies].clamp(-MAX_Z, MAX_Z).float()
        parts.append((z, centroids.means_[name][:, chosen][:, varies], torch.full(z.shape[1:], number)))
    z, means, omics = (torch.cat(part, -1) for part in zip(*parts, strict=True))
    return z, means, omics
