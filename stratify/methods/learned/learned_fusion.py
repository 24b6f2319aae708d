"""iCluF with trained feature weights, omic weights and kernels."""

from collections.abc import Mapping, Sequence
from copy import copy, deepcopy
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from stratify.data.prepare.prepared import Prepared
from stratify.data.replicates import replicate_notes
from stratify.errors import InputError, positive_number, whole_number
from stratify.functional.sampling import fork, sample_rows, seeded_generator
from stratify.methods.learned.folds import held_out_subtypes
from stratify.methods.learned.stages import (
    Encoders,
    build_loss,
    of_omics,
    require_module,
    risk_head,
    trainable_network,
)
from stratify.methods.learned.start import (
    MAX_SAMPLE,
    Sample,
    hold_out,
    prognosis,
    random_sample,
    set_prognosis,
    set_relevance,
    stages_of,
    targets_of,
)
from stratify.methods.subtyping.fusion import FusionSubtyper, connect, final_head
from stratify.methods.subtyping.icluf import ICluF
from stratify.methods.subtyping.profiles import canonical_order, largest_auto_k
from stratify.nn.cox import CoxHead
from stratify.nn.encoders import FeatureWeights
from stratify.nn.network import FusionNetwork, OmicGraphs
from stratify.nn.relevance import Relevance, agreement_relevance
from stratify.training.global_state import global_state_kept

MIN_SAMPLE = 20
_MAX_TRAINING_K = 20
# These may change between a run and its resumption.
_RESUMABLE = ("max_epochs", "trainer", "device", "compare")


class LearnedFusion(FusionSubtyper):
    """iCluF's stages, trained for `objective`: "agreement" between omics, "survival", or both ("mixed").

    `screen` starts training from closed-form estimates of the features, omics and directions that matter.
    `encoder` (one module, or one per omic by name), `kernel`, `messages`, `clustering` and `loss` replace
    stages; copies of them are trained. `trainer` holds arguments of Lightning's Trainer.
    """

    description = "a learned form of iterative cluster fusion"

    network_: FusionNetwork
    risk_head_: CoxHead | None
    feature_weights_: dict[str, pd.Series]
    history_: pd.DataFrame | None
    best_epoch_: int  # 0 if nothing was trained
    eigengaps_: pd.Series | None  # of the untrained network, if it chose K
    subtypes_by_risk_: list[int] | None
    rank_: int  # under DDP

    def __init__(
        self,
        n_clusters: int | str = "auto",
        *,
        objective: str = "agreement",
        survival_share: float = 0.5,
        screen: bool = True,
        max_epochs: int = 15,
        patience: int = 4,
        learning_rate: float = 0.02,
        batch_size: int = 256,
        temperature: float = 0.25,
        n_neighbours: int | None = None,
        n_iterations: int = 7,
        checkpointing: bool = False,
        encoder: Encoders = None,
        kernel: nn.Module | None = None,
        messages: nn.Module | None = None,
        clustering: nn.Module | None = None,
        loss: nn.Module | None = None,
        trainer: Mapping[str, Any] | None = None,
        compare: Sequence[int] = (),
        adjust: Sequence[str] = (),
        random_state: int | None = 0,
        device: str = "auto",
    ) -> None:
        super().__init__(n_clusters, compare=compare, adjust=adjust, random_state=random_state, device=device)
        self.objective = objective
        self.survival_share = survival_share
        self.screen = screen
        self.max_epochs = max_epochs
        self.patience = patience
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.temperature = temperature
        self.n_neighbours = n_neighbours
        self.n_iterations = n_iterations
        self.checkpointing = checkpointing
        self.encoder = encoder
        self.kernel = kernel
        self.messages = messages
        self.clustering = clustering
        self.loss = loss
        self.trainer = trainer

    def predict_risk(self, data: Any, **options: Any) -> pd.Series:
        """Relative hazards, from a model that has seen survival. The options are those of `prepare`."""
        self._require_survival()
        return self._risk(self.prepare(data, **options))

    def cross_fit(self, data: Any) -> pd.DataFrame:
        """Each patient's subtype, risk and fold, from a refit on the other four folds."""
        self._require_survival()
        return held_out_subtypes(self, data)

    def save(self, path: str | PathLike[str], *, overwrite: bool = False, patients: bool = False) -> None:
        """Write the fitted model to a folder that `stratify.load` opens. Under DDP only rank 0 writes."""
        check_is_fitted(self, "network_")
        if self.rank_ == 0:
            super().save(path, overwrite=overwrite, patients=patients)

    def constructor_arguments(self) -> dict[str, Any]:
        """Callbacks, loggers and other objects belong to one run of the Trainer, and are not saved."""
        settings = {name: value for name, value in (self.trainer or {}).items() if _is_plain(value)}
        return super().constructor_arguments() | {"trainer": settings or None}

    def fit_prepared(self, prepared: Prepared, generator: torch.Generator) -> None:
        share, epochs = self._checked_settings()
        k, _ = self.checked_k(prepared)
        draws = fork(generator)  # the clustering must draw what iCluF would
        seed = int(torch.randint(2**31, (), generator=draws, device="cpu"))
        ordered = prepared.select(canonical_order(prepared))
        self.network_ = trainable_network(
            ordered,
            ICluF.like(self),
            self.encoder,
            survival=share > 0,
            temperature=self.temperature,
            checkpointing=self.checkpointing,
            seed=seed,
        )
        self.eigengaps_, self.history_, self.best_epoch_, self.rank_ = None, None, 0, 0
        self.saw_survival_, self.subtypes_by_risk_ = share > 0, None
        self.risk_head_ = risk_head(len(prepared.omics)).to(prepared.present.device) if share else None
        chosen = random_sample(ordered, draws)
        self.notes_ += replicate_notes(chosen.cohort)
        sample = Sample.of(chosen, with_survival=share > 0)

        if epochs and len(chosen.patients) < MIN_SAMPLE:
            self.notes_.append(
                f"Nothing was learned from fewer than {MIN_SAMPLE} patients: the result is iCluF's."
            )
        elif epochs:
            agreed = self._agreement(sample, share)
            if agreed is None and self.screen and share < 1:
                self.notes_.append(
                    "No omic predicts another better than chance, so agreement could not select features or omics."
                )
            if k is None:
                # Chosen before survival is looked at, so that cross-fitting may keep it.
                set_relevance(self.network_, agreed, sample)
                with torch.no_grad():
                    connected = connect(self.network_, chosen)
                    largest = largest_auto_k(chosen, self.max_auto_k)
                    self.eigengaps_ = self.choose_k(connected, chosen.present.T, largest)
                k = int(self.eigengaps_.idxmax())
            self._train(sample, k, share, seed, draws)
            # The best epoch is chosen, so the estimates can now use the held-out patients too.
            set_relevance(self.network_, agreed, sample)
        set_prognosis(self.network_, sample, share if self.screen and self.best_epoch_ else 0)

        self.network_.head = final_head(self.network_.head)
        super().fit_prepared(prepared, generator)
        self.feature_weights_ = {
            name: pd.Series((stage.weights / stage.weights.max()).tolist(), features, name="weight")
            for (name, features), stage in zip(
                prepared.features.items(), stages_of(self.network_, FeatureWeights), strict=True
            )
        }
        if share:
            by_subtype = np.log(self._risk(prepared)).groupby(self.labels_).mean()
            self.subtypes_by_risk_ = by_subtype.sort_values().index.tolist()

    def _train(self, sample: Sample, k: int, share: float, seed: int, draws: torch.Generator) -> None:
        with global_state_kept():  # Lightning takes seconds to import, and prediction never needs it
            from stratify.training.data import Batch, FusionData
            from stratify.training.fitting import fit_fusion
            from stratify.training.fusion import FusionTraining

        n, device = len(sample.present), sample.present.device
        held_out = hold_out(sample, min(n // 5, self.batch_size // 2), draws)
        seen = sample.select(~held_out)
        untrained = deepcopy(self.network_)
        set_relevance(untrained, None, seen)
        set_relevance(self.network_, self._agreement(seen, share), seen)
        set_prognosis(self.network_, seen, share if self.screen else 0)
        data = FusionData(
            Batch(sample.omics, targets_of(sample, self.network_)), held_out, self.batch_size, seed
        )
        loss = build_loss(self.risk_head_, share) if self.loss is None else deepcopy(self.loss).to(device)
        k = min(k, _MAX_TRAINING_K, min(len(seen.present), self.batch_size) // 3)
        training = partial(FusionTraining, learning_rate=self.learning_rate, seed=seed)
        with torch.no_grad():
            start = training(untrained, loss, k).eval()(data.validation_batch())[0].item()

        run = training(self.network_, loss, k)
        settings = {
            name: value for name, value in self.get_params(deep=False).items() if name not in _RESUMABLE
        }
        options = {"max_epochs": self.max_epochs, **(self.trainer or {})}
        self.rank_ = fit_fusion(run, data, device, options, repr([settings, seed]), patience=self.patience)
        self.history_ = pd.DataFrame([{"held_out_loss": start}, *run.history]).rename_axis("epoch")
        self.best_epoch_ = run.best_epoch

    def _agreement(self, sample: Sample, share: float) -> Relevance | None:
        return agreement_relevance(sample.omics, sample.present) if self.screen and share < 1 else None

    def recluster(self, prepared: Prepared, ks: Sequence[int], *, seed: int) -> Tensor:
        """Weights from agreement are estimated again, from these patients. What gradients trained is kept."""
        refit = copy(self)
        has_all = len(prepared.omics) == len(self.network_.encoders)
        if has_all and self.screen and self.history_ is not None and not self.saw_survival_:
            rows = sample_rows(len(prepared.patients), MAX_SAMPLE, seeded_generator(seed))
            sample = Sample(
                [values[rows] for values in prepared.omics.values()], prepared.present[rows], None, rows
            )
            refit.network_ = deepcopy(self.network_)
            set_relevance(refit.network_, self._agreement(sample, 0), sample)
        return FusionSubtyper.recluster(refit, prepared, ks, seed=seed)

    def build_network(self, prepared: Prepared) -> FusionNetwork:
        trained = list(self.preprocessor_.recipes_)
        return of_omics(self.network_, [trained.index(name) for name in prepared.omics])

    def choose_k(self, connected: OmicGraphs, present: Tensor, largest: int) -> pd.Series:
        return super().choose_k(connected, present, largest) if self.eigengaps_ is None else self.eigengaps_

    @torch.no_grad()
    def _risk(self, prepared: Prepared) -> pd.Series:
        assert self.risk_head_ is not None
        scores = self.risk_head_(prognosis(self.network_, list(prepared.omics.values()), prepared.present))
        return pd.Series(scores.double().exp().tolist(), prepared.patients, name="risk")

    def _require_survival(self) -> None:
        check_is_fitted(self, "network_")
        if not self.saw_survival_:
            raise InputError("This model has not seen survival. Fit it with objective='survival' or 'mixed'.")

    def _checked_settings(self) -> tuple[float, int]:
        """The share of survival in the objective, and the largest number of epochs."""
        if positive_number("survival_share", self.survival_share) >= 1:
            raise InputError(
                f"survival_share must lie below 1, not {self.survival_share}. Use objective='survival'."
            )
        shares = {"agreement": 0.0, "survival": 1.0, "mixed": float(self.survival_share)}
        if self.objective not in shares:
            raise InputError(f"Unknown objective {self.objective!r}. Use 'agreement', 'survival' or 'mixed'.")
        positive_number("learning_rate", self.learning_rate)
        positive_number("temperature", self.temperature)
        whole_number("patience", self.patience, 1)
        whole_number("batch_size", self.batch_size, MIN_SAMPLE)
        for name in ("kernel", "messages", "clustering", "loss"):
            require_module(name, getattr(self, name))
        epochs = (self.trainer or {}).get("max_epochs", self.max_epochs)
        return shares[self.objective], whole_number("max_epochs", epochs, 0)


def _is_plain(value: object) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return all(map(_is_plain, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, str | int | float | PathLike | None)
