"""SCFA's risk model: elastic-net Cox regression on each of many factor representations."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd
import torch
from torch import Tensor

from stratify.data.clinical.survival import Survival
from stratify.data.cohort import Cohort
from stratify.data.prepare.prepared import Prepared
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.data.replicates import replicate_groups
from stratify.errors import InputError
from stratify.functional.cox_path import cross_validate_cox, event_folds, penalty_grid
from stratify.functional.sampling import seeded_generator
from stratify.methods.citations import SCFA_PAPER
from stratify.methods.factors import factor_schedule, fit_factors
from stratify.methods.risk.risk_model import LEAST_SPREAD, N_FOLDS, RiskModel
from stratify.nn.factor_projection import FactorProjection, Representations
from stratify.nn.risk import RepresentationCox
from stratify.nn.stage import Stage
from stratify.storable import storable

FACTOR_COUNTS = range(10, 16)
N_PENALTIES = 34  # every third one of glmnet's 100
PATIENCE = 3
TOLERANCE = 1e-4


@storable
class TrainingPatients(Stage):
    """What the paper's protocol needs to fit again beside new patients."""

    values: Tensor  # (n, features) the prepared omics side by side
    present: Tensor  # (n, V)
    time: Tensor  # (n,) as in `Survival`
    event: Tensor  # (n,)
    seed: Tensor  # ()


class SCFARisk(RiskModel):
    """Relative hazards from SCFA's factors (Tran et al. 2020).

    With `protocol="separate"`, the factors are learned from the training patients, and a new patient's risk
    does not depend on who else is scored. With "merged", the paper's protocol, `predict` factors training and
    new patients together and refits; the model then holds the training data.
    `setting="original"` chooses features as the SCFA package does.
    """

    citations = (SCFA_PAPER,)
    learns_without_follow_up = True  # the factors do

    factors_: FactorProjection
    cox_: RepresentationCox
    training_: TrainingPatients | None

    def __init__(
        self,
        *,
        protocol: str = "separate",
        setting: str = "default",
        n_repeats: int = 3,
        adjust: Sequence[str] = (),
        random_state: int | None = 0,
        device: str = "auto",
    ) -> None:
        super().__init__(adjust=adjust, random_state=random_state, device=device)
        self.protocol = protocol
        self.setting = setting
        self.n_repeats = n_repeats

    def make_preprocessor(self) -> Preprocessor:
        return Preprocessor(adjust=self.adjust, cap_wild=self.setting != "original")

    def describe(self) -> str:
        text = (
            "SCFARisk: the geometric mean of cross-validated elastic-net Cox models on factor representations"
        )
        if self.protocol == "merged":
            return f"{text}, for which training and test patients were factored together"
        return f"{text}, learned from the training patients alone"

    @torch.no_grad()
    def fit_risk(self, prepared: Prepared, survival: Survival, generator: torch.Generator) -> Tensor:
        if self.protocol not in ("separate", "merged"):
            raise InputError(f"protocol={self.protocol!r} is unknown. Use 'separate' or 'merged'.")
        self.factors_, fitted, notes = self._factor(prepared, generator)
        self.cox_ = _fit_cox(fitted, survival, prepared.replicate_groups(), generator)
        self.found_signal_ = bool(self.cox_.kept.any())
        self.notes_ += notes
        self.training_ = None
        if self.protocol == "merged":
            kept = self.training_ = TrainingPatients()
            kept.values, kept.present = torch.cat(list(prepared.omics.values()), 1), prepared.present
            kept.time, kept.event = survival.time, survival.event
            kept.seed = torch.tensor(generator.initial_seed() % 2**63, device="cpu")
        return self.cox_(fitted)

    def log_risk(self, prepared: Prepared) -> Tensor:
        if (training := self.training_) is None:
            return self.cox_(self.factors_(list(prepared.omics.values()), prepared.present))
        n, widths = len(training.present), [values.shape[1] for values in prepared.omics.values()]
        pairs = zip(prepared.omics.items(), training.values.split(widths, 1), strict=True)
        merged = replace(
            prepared,
            patients=pd.RangeIndex(n + len(prepared.patients)),
            omics={name: torch.cat([old, new]) for (name, new), old in pairs},
            present=torch.cat([training.present, prepared.present]),
        )
        generator = seeded_generator(int(training.seed))
        _, fitted, _ = self._factor(merged, generator)
        survival = Survival(merged.patients[:n], training.time, training.event)
        return _fit_cox(fitted, survival, self._training_groups(training, widths), generator)(fitted)[n:]

    def _training_groups(self, training: TrainingPatients, widths: list[int]) -> Tensor:
        """The replicates among the training patients, by their values: the model does not hold their ids."""
        parts = zip(
            self.preprocessor_.recipes_, training.values.split(widths, 1), training.present.T, strict=True
        )
        omics = {
            name: pd.DataFrame(x.cpu().numpy())[has.cpu().numpy()] for name, x, has in parts if has.any()
        }
        patients = pd.RangeIndex(len(training.present))
        follow_up = Survival(patients, training.time, training.event).to_frame()
        cohort = Cohort(omics, follow_up, kinds=dict.fromkeys(omics, "continuous"))
        return torch.from_numpy(replicate_groups(cohort).loc[patients].to_numpy())

    def _factor(
        self, prepared: Prepared, generator: torch.Generator
    ) -> tuple[FactorProjection, Representations, list[str]]:
        return fit_factors(
            prepared, factor_schedule(FACTOR_COUNTS, self.n_repeats), generator, setting=self.setting
        )


def _fit_cox(
    factors: Representations, survival: Survival, groups: Tensor, generator: torch.Generator
) -> RepresentationCox:
    """A cross-validated Cox model for each representation. `survival` and `groups` are the first patients'."""
    rows = survival.usable.nonzero()[:, 0]
    loadings, present = factors.loadings[:, rows], factors.present[:, rows]
    time, event = survival.time[rows], survival.event[rows]
    penalties = penalty_grid(loadings, time, event, n_penalties=N_PENALTIES, include=present)
    # Each representation draws its own folds, so that the luck of one draw averages out.
    groups = groups[rows.cpu()]
    folds = torch.stack([event_folds(event, N_FOLDS, generator=generator, groups=groups) for _ in loadings])
    weights = cross_validate_cox(
        loadings, time, event, penalties, folds, include=present, tolerance=TOLERANCE, patience=PATIENCE
    ).weights.double()
    cox, scores = RepresentationCox(), (loadings * weights[:, None]).sum(-1)
    cox.head.set_weights(weights.flatten())
    cox.centres = scores.sum(1) / present.sum(1).clamp_min(1)
    # An omic that few patients have can leave too few events to cross-validate on.
    cox.kept = (scores.std(1) > LEAST_SPREAD) & ((present & event).sum(1) >= N_FOLDS)
    return cox
