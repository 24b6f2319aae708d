"""The risk model, whom it was applied to, and how it was tested."""

from dataclasses import dataclass
from typing import Any, Self

from stratify.evaluation.analyses.risk.study import RiskStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Caution, Text
from stratify.evaluation.text import count, describe_preparation, join
from stratify.methods.risk.risk_model import NO_SIGNAL, RiskModel


@dataclass
class Overview(Analysis[RiskStudy]):
    model: RiskModel
    n_patients: int
    n_unusual: int
    n_folds: int | None
    validated: bool
    omics: list[str]
    preparation: str  # of a new cohort
    is_joined: bool  # by `concat`

    @classmethod
    def run(cls, study: RiskStudy) -> Self:
        n_unusual = int(study.patients["unusual"].sum())
        omics = list(study.new.applied if study.new else study.model.preprocessor_.features)
        preparation = f"{describe_preparation(study.new)} " if study.new else ""
        validated = study.outcome is not None
        is_joined = bool(study.cohort.earlier_hashes)
        return cls(
            study.model,
            len(study.patients),
            n_unusual,
            study.n_folds,
            validated,
            omics,
            preparation,
            is_joined,
        )

    def metrics(self) -> dict[str, Any]:
        metrics = {"n_patients": self.n_patients, "found_signal": bool(self.model.found_signal_)}
        return metrics | ({"n_without_follow_up": self.model.n_without_follow_up_} if self.n_folds else {})

    def facts(self) -> dict[str, Any]:
        return {"Patients": self.n_patients}

    def answer(self) -> list[Text]:
        answer: list[Text] = [] if self.model.found_signal_ else [Caution(NO_SIGNAL)]
        if self.n_unusual and not self.n_folds:
            unusual = count(self.n_unusual, "patient")
            answer.append(Caution(f"Unlike the training cohort, so that the risk may be wrong: {unusual}."))
        if not self.validated:
            answer.append(
                f"The model gave a risk to {count(self.n_patients, 'patient')}. It was not validated, "
                "which takes events among patients that it has not seen."
            )
        return answer

    def citations(self) -> list[str]:
        return list(self.model.citations)

    def methods(self, cited: str) -> str:
        text = (
            f"{self.preparation}Risk was predicted from {join(self.omics, 20)} with "
            f"{self.model.describe()}. Survival curves use Breslow's baseline hazard."
        )
        if self.n_folds:
            text += (
                f" Performance was estimated by {self.n_folds}-fold cross-validation, stratified by event, with "
                "preprocessing, feature selection and penalties refitted in each fold. Patients were compared "
                "within folds, and the variances of the model's scores were doubled to allow for the folds' shared "
                "training data."
            )
        if self.is_joined:
            text += (
                " Before any of this, each cohort was prepared, and its continuous features were scaled, on all of "
                "its patients and without their outcomes."
            )
        if self.validated and self.model.strata is not None:
            text += f" All scores and tests were stratified by {self.model.strata}."
        return text
