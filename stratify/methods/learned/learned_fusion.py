"""iCluF with trained weights, stages and heads."""

from collections.abc import Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from stratify.data.cohort import as_cohort
from stratify.data.prepare.outcomes import SURVIVAL, Outcome
from stratify.data.prepare.prepared import Prepared
from stratify.data.prepare.recipe import OmicRecipe
from stratify.data.replicates import replicate_notes
from stratify.devices import full_precision
from stratify.errors import InputError
from stratify.methods.centroids import Centroids
from stratify.methods.learned import transfer
from stratify.methods.learned.assembly import MIN_SAMPLE, Assembly
from stratify.methods.learned.folds import held_out_subtypes
from stratify.methods.learned.objective import Heads, Terms
from stratify.methods.learned.stages import Encoders, of_omics
from stratify.methods.learned.start import Sample, set_relevance, stages_of
from stratify.methods.subtyping.clustering import Clustering
from stratify.methods.subtyping.fusion import FusionSubtyper
from stratify.nn.encoders import FeatureWeights, has_encoder
from stratify.nn.network import FusionNetwork, OmicGraphs
from stratify.nn.trainable import FusionPredictor, TrainableFusion
from stratify.training.optimizers import Setting, as_plain

if TYPE_CHECKING:  # Lightning takes seconds to import, and prediction never needs it
    from stratify.training.data import CohortData
    from stratify.training.fusion import FusionTraining

_BLOCK_PATIENTS = 512


class LearnedFusion(FusionSubtyper):
    """iCluF's stages, trained for `objective`. See docs/learned-fusion.md.

    The objective is "agreement" between omics, the known "labels" in `column`, "survival", or several of them.
    `heads` adds clinical columns to learn, each with a module of your own or None. `encoder` (one module, or one
    per omic by name), `kernel`, `messages`, `clustering` and `loss` replace stages; copies of them are trained.
    `screen` starts from closed-form estimates, and `start_from` from another model. `trainer` holds arguments
    of Lightning's Trainer.
    """

    description = "a learned form of iterative cluster fusion"

    module_: TrainableFusion
    outcomes_: list[Outcome]  # of the heads
    pretraining_recipes_: dict[str, OmicRecipe] | None = None
    pretrainings_: Sequence[transfer.Pretraining] = ()
    feature_weights_: dict[str, pd.Series]
    history_: pd.DataFrame | None
    best_epoch_: int  # 0 if this estimator trained nothing
    eigengaps_: pd.Series | None  # of the untrained network, if it chose K
    subtypes_by_output_: list[int] | None  # their numbers, by the mean risk or else the first head's output
    rank_: int  # under DDP

    def __init__(
        self,
        n_clusters: int | str = "auto",
        *,
        objective: Terms = "agreement",
        column: str = "label",
        heads: Heads = None,
        survival_share: float = 0.5,
        screen: bool = True,
        start_from: Any = None,
        freeze: str | Sequence[str] = (),
        max_epochs: int | None = None,
        patience: int | None = None,
        learning_rate: float = 0.02,
        optimizer: Setting = "Adam",
        scheduler: Setting | None = None,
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
        self.column = column
        self.heads = heads
        self.survival_share = survival_share
        self.screen = screen
        self.start_from = start_from
        self.freeze = freeze
        self.max_epochs = max_epochs
        self.patience = patience
        self.learning_rate = learning_rate
        self.optimizer = optimizer
        self.scheduler = scheduler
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

    @property
    def network_(self) -> FusionNetwork:
        return self.module_.network

    @property
    def heads_(self) -> dict[str, nn.Module | None]:
        """The trained module of each head."""
        return {name: head.module for name, head in self.module_.named_heads.items()}

    @property
    def loss_(self) -> nn.Module | None:
        return self.module_.loss

    @property
    def input_recipes(self) -> dict[str, OmicRecipe]:
        """How the omics that the network takes were prepared."""
        return self.pretraining_recipes_ or self.preprocessor_.recipes_

    def predict_heads(self, data: Any, **options: Any) -> pd.DataFrame:
        """`predicted_COLUMN` for each clinical column that was learned, and `risk` for survival."""
        prepared = self.prepare(data, **options)
        outputs = self._outputs(prepared) if self.outcomes_ else {}
        tables = [
            outcome.predictions(outputs[outcome.name_], prepared.patients) for outcome in self.outcomes_
        ]
        return pd.concat([pd.DataFrame(index=prepared.patients), *tables], axis=1)

    def predict_risk(self, data: Any, **options: Any) -> pd.Series:
        """Relative hazards, from a model that has seen survival."""
        check_is_fitted(self, "module_")
        if not self.saw_survival_:
            raise InputError("This model has not seen survival. Fit it with objective='survival' or 'mixed'.")
        return self.predict_heads(data, **options)["risk"]

    @full_precision()
    def cross_fit(self, data: Any) -> pd.DataFrame:
        """Each patient's subtype, the heads' predictions and the fold, from a refit on the other four folds."""
        check_is_fitted(self, "module_")
        if not self.outcomes_:
            raise InputError(
                "This model has not seen survival or any clinical column, so nothing needs holding out."
            )
        return held_out_subtypes(self, data)

    @full_precision()
    def has_learned(self, patients: pd.Index, *, survival: bool) -> np.ndarray | None:
        earlier = [one.has_learned(patients, survival=survival) for one in self.pretrainings_]
        return transfer.in_any([super().has_learned(patients, survival=survival), *earlier])

    def data_module(self, data: Any, *, test: Any = None) -> "CohortData":
        """The batches that `fit` would train on, for a Trainer of your own. `test` is another cohort."""
        from stratify.methods.learned import lightning

        return lightning.data_module(Assembly.of(self, self.prepare_training(data), []), test)

    @full_precision()
    def lightning_module(self, data: "CohortData") -> "FusionTraining":
        """The module that `fit` would train, at its start."""
        from stratify.methods.learned import lightning

        assembly = Assembly.of(self, data.prepared, [], is_ordered=True)
        model = assembly.untrained()
        k, _ = assembly.choose_k(model)
        assembly.estimate(model, data.held_out)
        return lightning.lightning_module(assembly, model, data, k)

    def fit_trained(self, training: "FusionTraining", data: "CohortData") -> Self:
        """Finish the fit with the weights that a Trainer of your own has found: subtypes, predictions, saving."""
        prepared = data.prepared
        prepared = prepared.select(torch.from_numpy(prepared.patients.get_indexer(prepared.cohort.patients)))
        self._fit_with(prepared, lambda fitted, *given: fitted._fit_from(deepcopy(training.model), *given))
        self.rank_ = 0 if data.trainer is None else data.trainer.global_rank
        return self

    def save(self, path: str | PathLike[str], *, overwrite: bool = False, patients: bool = False) -> None:
        """Write the fitted model to a folder that `stratify.load` opens. Under DDP only rank 0 writes."""
        check_is_fitted(self, "module_")
        if self.rank_ == 0:
            super().save(path, overwrite=overwrite, patients=patients)

    def constructor_arguments(self) -> dict[str, Any]:
        """What belongs to one run is not saved: callbacks and other objects, functions, the model to start from."""
        settings = {name: value for name, value in (self.trainer or {}).items() if _is_plain(value)}
        optimizer, scheduler = (
            plain if _is_plain(plain := as_plain(one)) else None for one in (self.optimizer, self.scheduler)
        )
        run = {"trainer": settings or None, "optimizer": optimizer or "Adam", "scheduler": scheduler}
        return super().constructor_arguments() | run | {"start_from": None, "freeze": ()}

    def _for_saving(self, patients: bool) -> Self:
        saved = super()._for_saving(patients)
        if not patients:
            saved.pretrainings_ = [replace(one, patients=None) for one in self.pretrainings_]
        return saved

    def __sklearn_clone__(self) -> Self:
        # scikit-learn would clone the model to start from too, which leaves it unfitted.
        return self._unfitted_copy()

    def tables(self) -> dict[str, pd.DataFrame]:
        if self.history_ is None:
            return {}
        table = self.history_.copy()
        table.attrs["caption"] = (
            f"The training. Epoch 0 is the untrained network, and epoch {self.best_epoch_} was kept. It was chosen "
            "by these held-out patients, so their scores are optimistic."
        )
        return {"training": table}

    def metrics(self) -> dict[str, Any]:
        if self.history_ is None:
            return {}
        return {
            "held_out_loss": float(self.history_["held_out_loss"][self.best_epoch_]),
            "best_epoch": self.best_epoch_,
        }

    def describe(self) -> str:
        learned = [outcome.name_ for outcome in getattr(self, "outcomes_", ())]
        return self.description + (f", trained on {' and '.join(learned)}" if learned else "")

    def prepare_training(self, data: Any) -> Prepared:
        frozen = transfer.PREPARATION in transfer.frozen_parts(self.freeze, self.start_from is not None)
        if self.start_from is not None and not isinstance(data, Prepared):
            start = transfer.opened(self.start_from)
            data = transfer.prepared_for(start, as_cohort(data), self.make_preprocessor(), frozen=frozen)
        return super().prepare_training(data)

    def fit_prepared(self, prepared: Prepared, generator: torch.Generator) -> None:
        self._fit_from(None, prepared, generator)

    def _fit_from(
        self, trained: TrainableFusion | None, prepared: Prepared, generator: torch.Generator
    ) -> None:
        assembly = Assembly.of(self, prepared, self.notes_)
        self.notes_ += replicate_notes(assembly.prepared.cohort)
        self.history_, self.best_epoch_, self.rank_ = None, 0, 0
        model, trains = assembly.untrained(), trained is not None or assembly.max_epochs != 0
        if trains and trained is None and len(prepared.patients) < MIN_SAMPLE:
            trains = False
            self.notes_.append(
                f"Nothing was learned from fewer than {MIN_SAMPLE} patients: the fusion is untrained."
            )
        k, self.eigengaps_ = assembly.choose_k(model) if trains or assembly.objective.labels else (None, None)
        if trained is not None:
            model = trained.to(prepared.present.device).eval()
        elif trains and k is not None:
            from stratify.methods.learned import lightning

            self.history_, self.best_epoch_, self.rank_ = lightning.train(assembly, model, k)
        assembly.finish(model, is_trained=trains)

        self.module_, self.outcomes_ = model, assembly.objective.outcomes
        self.pretraining_recipes_ = None if assembly.start is None else assembly.start.input_recipes
        self.pretrainings_ = transfer.pretrainings_of(assembly.start)
        self.pretrained_on_ = [name for one in self.pretrainings_ for name in one.outcomes]
        self.saw_survival_ = SURVIVAL in model.named_heads
        self.trained_on_ = [name for name in model.named_heads if name != SURVIVAL]
        labels = assembly.objective.labels
        self.learned_column_ = labels.name_ if labels is not None and k == labels.n_outputs else None
        self._find_subtypes(prepared, generator, labels if self.learned_column_ else None)
        self.subtypes_by_output_ = self._subtypes_by_output(prepared) if self.outcomes_ else None
        stages = zip(self.input_recipes.items(), stages_of(model.network, FeatureWeights), strict=True)
        self.feature_weights_ = {
            name: pd.Series(
                (stage.weights / stage.weights.max()).tolist(), recipe.kept_features, name="weight"
            )
            for (name, recipe), stage in stages
        }

    def _find_subtypes(self, prepared: Prepared, generator: torch.Generator, labels: Outcome | None) -> None:
        """The fusion's clusters, or the classes of `labels`: a patient's known one, or else the head's call."""
        notes = list(self.notes_)
        super().fit_prepared(prepared, generator)
        if labels is None:
            return
        scores, known = (
            self._outputs(prepared)[labels.name_].double().softmax(1),
            labels.values(prepared)[:, 0],
        )
        calls = torch.where(known.isnan(), scores.argmax(1), known).long()
        self.notes_, self.subtypes_ = notes, labels.classes_
        self.subtype_numbers_ = torch.arange(1, labels.n_outputs + 1, device=calls.device)
        self.labels_ = self.in_order(
            pd.Series(self.subtypes_[calls.cpu().numpy()], prepared.patients, name="subtype")
        )
        self.labels_by_k_[labels.n_outputs] = self.labels_
        self.confidence_ = pd.Series(
            scores.gather(1, calls[:, None])[:, 0].tolist(), prepared.patients, name="confidence"
        )
        self.centroids_ = Centroids().fit(prepared, self.labels_)

    def checked_k(self, prepared: Prepared) -> tuple[int | None, list[int]]:
        k, compared = super().checked_k(prepared)
        known = [
            outcome.n_outputs
            for outcome in getattr(self, "outcomes_", ())
            if outcome.name_ == self.learned_column_
        ]
        return known[0] if known else k, compared

    def fit_predictor(self, prepared: Prepared, found: Clustering) -> nn.Module:
        """The head of the known labels. Otherwise the classifier, behind the encoders if there are any."""
        model = self.module_
        if self.learned_column_:
            return FusionPredictor(model, head=self.learned_column_)
        if not any(map(has_encoder, model.network.encoders)):
            return super().fit_predictor(prepared, found)
        points, present, *_ = model(list(prepared.omics.values()), prepared.present)
        encoded = replace(prepared, omics=dict(zip(self.input_recipes, points, strict=True)), present=present)
        return FusionPredictor(model, classifier=super().fit_predictor(encoded, found))

    def recluster(self, prepared: Prepared, ks: Sequence[int], *, seed: int) -> Tensor:
        """Weights from agreement are estimated again, from these patients. What gradients trained is kept."""
        refit, model = copy(self), self.module_
        has_all = len(prepared.omics) == len(model.network.encoders)
        if has_all and self.screen and self.history_ is not None and not model.heads and model.inputs is None:
            refit.module_ = deepcopy(model)
            sample = Sample.of(prepared, model, [], seed)
            set_relevance(refit.network_, sample.agreement(), sample, trained=True)
        return FusionSubtyper.recluster(refit, prepared, ks, seed=seed)

    def build_network(self, prepared: Prepared) -> FusionNetwork:
        trained = list(self.preprocessor_.recipes_)
        return of_omics(self.module_, [trained.index(name) for name in prepared.omics])

    def choose_k(self, connected: OmicGraphs, present: Tensor, largest: int) -> pd.Series:
        return super().choose_k(connected, present, largest) if self.eigengaps_ is None else self.eigengaps_

    @full_precision()
    @torch.no_grad()
    def _outputs(self, prepared: Prepared) -> dict[str, Tensor]:
        parts = (values.split(_BLOCK_PATIENTS) for values in (prepared.present, *prepared.omics.values()))
        blocks = [self.module_(omics, present).outputs for present, *omics in zip(*parts, strict=True)]
        return {name: torch.cat([block[name] for block in blocks]) for name in blocks[0]}

    def _subtypes_by_output(self, prepared: Prepared) -> list[int]:
        outputs = self._outputs(prepared)
        values = outputs.get(SURVIVAL, outputs[self.outcomes_[0].name_])
        order = pd.Series((values[:, 0] if values.shape[1] == 1 else values.argmax(1)).tolist())
        return order.groupby(self.subtypes_.get_indexer(self.labels_) + 1).mean().sort_values().index.tolist()


def _is_plain(value: object) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return all(map(_is_plain, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, str | int | float | PathLike | None)
