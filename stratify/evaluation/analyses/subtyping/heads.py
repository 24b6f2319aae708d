"""How well a model predicts the clinical columns that it was trained on, in patients whom it has not seen."""

from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from stratify.evaluation.analyses.subtyping.study import MEANING, SUBTYPES, SubtypeStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Block, Blocks, NamedFigure, Plot, Table, matrix_size
from stratify.evaluation.held_out import (
    LABEL,
    confusion_of,
    held_out_agreement,
    prediction_scores,
    trained_columns,
)
from stratify.evaluation.text import count, format_interval, join

MAX_CLASSES_DRAWN = 40


@dataclass
class HeadScores(Analysis[SubtypeStudy]):
    section = SUBTYPES
    paragraph = MEANING

    scores: dict[str, dict[str, Any]]  # by column
    counts: dict[str, pd.DataFrame]  # patients by class and call, for the columns of classes
    predictions: pd.DataFrame
    agreement: dict[str, float]  # of cross-fitted subtypes with the labels
    n_folds: int | None  # None in a new cohort

    @classmethod
    def run(cls, study: SubtypeStudy) -> Self | None:
        if (model := study.model) is None or not model.trained_on_:
            return None
        is_fit = study.fitted_model is not None
        columns = trained_columns(study.unhidden_input.cohort if is_fit else study.cohort, model)
        table = study.held_out if is_fit else model.predict_heads(study.model_input)
        scores, counts = {}, {}
        for name, column in columns.items():
            predicted = table.get(f"predicted_{name}")
            if predicted is not None and (
                found := prediction_scores(column, predicted, cross_validated=is_fit)
            ):
                scores[name] = found
                if "balanced_accuracy" in found:
                    counts[name] = confusion_of(column, predicted)
        if not is_fit and not scores:
            return None
        if not is_fit and model.has_learned(study.cohort.patients, survival=False) is None:
            study.caveats.append(
                f"The model was trained on {join(scores)}, and was saved without its patients' ids. The figures "
                "for that hold only if none of these patients was among them."
            )
        agreement = held_out_agreement(columns[LABEL], table) if is_fit and LABEL in columns else {}
        n_folds = table["fold"].nunique() if is_fit else None
        return cls(scores, counts, table, agreement, n_folds)

    def metrics(self) -> dict[str, Any]:
        """Each score of the first column that has it, and all of them under `heads`."""
        first = {name: value for scores in reversed(self.scores.values()) for name, value in scores.items()}
        headline = {name: first[name] for name in ("balanced_accuracy", "r_squared") if name in first}
        return self.agreement | headline | {"heads": self.scores}

    def tables(self) -> dict[str, pd.DataFrame]:
        scores = pd.DataFrame.from_dict(self.scores, orient="index").rename_axis("column")
        return {"head_scores": scores} | ({"held_out_predictions": self.predictions} if self.n_folds else {})

    def facts(self) -> dict[str, Any]:
        metrics = self.metrics()
        return {
            "Held-out balanced accuracy": metrics.get("balanced_accuracy"),
            "Held-out ARI with labels": metrics.get("ari"),
        }

    def answer(self) -> list[str]:
        sentences = []
        for name, scores in self.scores.items():
            patients = (
                f"In {count(scores['patients'], 'patient')} whom it had not seen, the model predicts {name}"
            )
            if name in self.counts:
                interval = format_interval(
                    *(scores[f"balanced_accuracy{end}"] for end in ("", "_lower", "_upper"))
                )
                sentences.append(
                    f"{patients} with a balanced accuracy of {interval}, where chance is {scores['chance']:.2f}."
                )
            else:
                sentences.append(f"{patients} with an R² of {scores['r_squared']:.2f}.")
        return sentences

    def blocks(self) -> Blocks:
        blocks: list[Block] = []
        for number, (name, counts) in enumerate(self.counts.items(), 1):
            caption = f"Patients by {name} (rows) and held-out call, shaded by their share of the row."
            counts = counts[counts.any(axis=1)]
            if len(counts) > MAX_CLASSES_DRAWN:
                blocks.append(Table(counts, caption))
            else:
                draw = NamedFigure("plot_known_labels", counts=counts)
                blocks.append(Plot(f"held_out_calls_{number}", draw, caption, matrix_size(counts, 2.2)))
        return blocks

    def methods(self, cited: str) -> str:
        if not self.n_folds or not self.scores:
            return ""
        return (
            f"Since the model was trained on {join(self.scores)}, it was refitted without each of {self.n_folds} "
            "folds to predict those, and no other analysis used them."
        )
