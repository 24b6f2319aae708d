"""The subtypes themselves: where they come from, their sizes and silhouettes, and pictures of the patients."""

from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from stratify.evaluation.analyses.subtyping.study import SUBTYPES, VERDICT, SubtypeStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Block, Blocks, Folded, NamedFigure, Plot, Table
from stratify.evaluation.text import count, describe_preparation, join, subtype_name
from stratify.methods.subtype_model import SubtypeModel
from stratify.methods.subtyping.subtyper import Subtyper

MAX_SIZES_LISTED = 6


@dataclass
class Overview(Analysis[SubtypeStudy]):
    section = SUBTYPES
    paragraph = VERDICT
    answers_first = methods_first = True

    patients: pd.DataFrame  # subtype, silhouette and the columns that later analyses add
    components: pd.DataFrame  # pc1 and pc2 of the sampled patients
    variance_shares: list[float]  # of those two
    silhouette: float | None
    sample_clause: str
    omics: list[str]
    preparation: str  # for the methods paragraph
    model: SubtypeModel | None
    fitted: bool  # whether the labels are those of the model's fit

    @classmethod
    def run(cls, study: SubtypeStudy) -> Self:
        space, sampled = study.scorer.space, study.sampled.index
        study.patients["silhouette"] = space.silhouettes(study.labels)
        components = space.components(2)
        return cls(
            patients=study.patients,
            components=pd.DataFrame(components.numpy(), sampled).rename(columns=lambda i: f"pc{i + 1}"),
            variance_shares=space.variance_shares(components).tolist(),
            silhouette=study.scores["silhouette"],
            sample_clause=study.sample_clause,
            omics=list(study.prepared.omics),
            preparation=describe_preparation(study.model_input),
            model=study.model,
            fitted=study.fitted_model is not None,
        )

    @property
    def n_sampled(self) -> int:
        return len(self.components)

    @property
    def subtypes(self) -> pd.DataFrame:
        """Each subtype's size, with its patients' mean silhouette and stability."""
        by_subtype = self.patients.groupby("subtype", observed=True)
        means = by_subtype[self.patients.columns.intersection(["silhouette", "stability"])].mean()
        sizes = by_subtype.size()
        return pd.DataFrame({"patients": sizes, "share": sizes / sizes.sum()}).join(means)

    def metrics(self) -> dict[str, Any]:
        n, sizes = len(self.patients), self.subtypes["patients"]
        return {
            **(self.model.metrics() if self.model is not None and self.fitted else {}),
            "n_patients": n,
            "k": len(sizes),
            "silhouette": self.silhouette,
            "subtype_sizes": {str(subtype): int(size) for subtype, size in sizes.items()},
            **({"n_sampled": self.n_sampled} if self.n_sampled < n else {}),
        }

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"subtype_summary": self.subtypes, "patients": self.patients.join(self.components)}

    def facts(self) -> dict[str, Any]:
        return {"Patients": len(self.patients), "Subtypes": len(self.subtypes), "Silhouette": self.silhouette}

    def answer(self) -> list[str]:
        patients, groups = count(len(self.patients), "patient"), _describe_sizes(self.subtypes["patients"])
        if self.model is None:
            return [f"The given labels put {patients} into {groups}."]
        if self.fitted and self.model.learned_column_:
            return [
                f"The classes of {self.model.learned_column_} put the {patients} into {groups}. Patients keep a "
                f"known class, and the model calls the others from {join(self.omics)}."
            ]
        if self.fitted:
            return [f"From {join(self.omics)}, the {patients} were divided into {groups}."]
        return [f"The fitted model assigns {patients} to {groups}."]

    def blocks(self) -> Blocks:
        blocks: list[Block] = []
        details: list[Block] = []
        labels, sample = self.patients["subtype"], self.sample_clause
        if self.n_sampled > 2:
            caption = (
                f"Principal components of the prepared features, which know nothing of the subtypes{sample}."
            )
            draw = NamedFigure(
                "plot_embedding", embedding=self.components, labels=labels, variance=self.variance_shares
            )
            blocks.append(Plot("principal_components", draw, caption, (2.2, 2.2)))
        model = self.model if self.fitted and isinstance(self.model, Subtyper) else None
        if model is not None and (similarity := model.similarity_) is not None:
            caption = f"The method's similarity of {count(len(similarity), 'patient')}, ordered by subtype."
            draw = NamedFigure("plot_similarity", similarity=similarity, labels=labels)
            blocks.append(Plot("similarity", draw, caption, (2.2, 2.3)))
        if model is not None and (embedding := model.embedding_) is not None:
            embedding = embedding.sample(min(len(embedding), self.n_sampled), random_state=0)
            caption = "The method's own embedding. It is built to separate the subtypes, so it flatters them."
            draw = NamedFigure("plot_embedding", embedding=embedding, labels=labels)
            details.append(Plot("embedding", draw, caption, (2.2, 2.2)))
        caption = "Silhouette runs from -1 to 1, and is small in high dimensions even for clear subtypes."
        if "stability" in self.patients:
            caption += " Stability is the share of resamples in which a patient keeps their subtype."
        table = self.subtypes.dropna(axis=1, how="all")
        return [*blocks, Folded("How tight each subtype is", [Table(table, caption, len(table)), *details])]

    def citations(self) -> list[str]:
        return [] if self.model is None else list(self.model.citations)

    def methods(self, cited: str) -> str:
        text = self.preparation
        if self.model is not None:
            verb = "found by" if self.fitted else "predicted by a model that had been fitted with"
            text += f" Subtypes were {verb} {self.model.describe()}{cited}, {_describe_settings(self.model)}."
        if self.silhouette is not None:
            text += (
                " Silhouettes were computed on the prepared features with omics weighted equally"
                f"{self.sample_clause}."
            )
        return text


def _describe_sizes(sizes: pd.Series) -> str:
    if len(sizes) == 1:
        return subtype_name(sizes.index[0])
    if len(sizes) <= MAX_SIZES_LISTED:
        return f"{len(sizes)} subtypes, of {join(f'{size:,}' for size in sizes)} patients"
    fewest = f"{sizes.min():,} to " if sizes.min() < sizes.max() else ""
    return f"{len(sizes)} subtypes, of {fewest}{count(int(sizes.max()), 'patient')} each"


def _describe_settings(model: SubtypeModel) -> str:
    chosen = "chosen by the method" if getattr(model, "n_clusters", None) == "auto" else "fixed beforehand"
    chosen = f"as in {model.learned_column_}" if model.learned_column_ else chosen
    settings = ", ".join(
        f"{name} = {value}"
        for name, value in model.get_params(deep=False).items()
        if isinstance(value, str | int | float) and name not in ("n_clusters", "device")
    )
    return f"with K = {len(model.subtypes_)} {chosen}" + (f" ({settings})" if settings else "")
