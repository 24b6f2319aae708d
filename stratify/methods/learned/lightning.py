"""The learned fusion's training in Lightning. Import it only to train: Lightning takes seconds to load."""

import math
from copy import deepcopy
from typing import Any

from stratify.methods.learned.assembly import Assembly
from stratify.nn.trainable import TrainableFusion
from stratify.training.global_state import global_state_kept

with global_state_kept():
    from stratify.training.data import CohortData
    from stratify.training.fitting import Trained, fit_fusion, held_out_scores
    from stratify.training.fusion import FusionTraining

_MAX_TRAINING_K = 20
# After a closed-form start. With more steps, agreement goes on improving while the subtypes get worse.
_FEW_STEPS, _PATIENCE = 15, 4
_MANY_STEPS, _STALLED_STEPS = 1000, 100  # from a random start
# These may change between a run and its resumption. The model to start from counts by its weights.
_RESUMABLE = ("max_epochs", "trainer", "device", "compare", "start_from")


def data_module(assembly: Assembly, test: Any = None) -> CohortData:
    outcomes, size = assembly.objective.outcomes, assembly.method.batch_size
    return CohortData(assembly.prepared, outcomes, batch_size=size, test=test, seed=assembly.seed)


def lightning_module(assembly: Assembly, model: TrainableFusion, data: CohortData, k: int) -> FusionTraining:
    method, batch = assembly.method, int((~data.held_out).sum()) // len(data.train_dataloader())
    return FusionTraining(
        model,
        max(2, min(k, _MAX_TRAINING_K, batch // 3)),
        {outcome.name_: outcome.n_outputs for outcome in assembly.objective.outcomes},
        learning_rate=method.learning_rate,
        optimizer=method.optimizer,
        scheduler=method.scheduler,
        seed=data.seed,
    ).train()


def train(assembly: Assembly, model: TrainableFusion, k: int) -> Trained:
    """Take the untrained `model` through its start and its epochs, and leave it at the best."""
    method, data, untrained = assembly.method, data_module(assembly), deepcopy(model)
    assembly.estimate(model, data.held_out)
    baseline = lightning_module(assembly, assembly.baseline(untrained, model, data.held_out), data, k)
    schedule, patience = _schedule(assembly, model, len(data.train_dataloader()))
    settings = {
        name: value for name, value in method.get_params(deep=False).items() if name not in _RESUMABLE
    }
    return fit_fusion(
        lightning_module(assembly, model, data, k),
        data,
        {**schedule, **(method.trainer or {}), "max_epochs": assembly.max_epochs or schedule["max_epochs"]},
        patience=method.patience or patience,
        untrained=held_out_scores(baseline, data),
        settings=[settings, assembly.seed, assembly.start and assembly.start.module_.state_dict()],
    )


def _schedule(assembly: Assembly, model: TrainableFusion, batches: int) -> tuple[dict[str, int], int]:
    """The default Trainer arguments and patience, for epochs of this many batches."""
    if assembly.needs_many_steps(model):
        epochs = max(math.ceil(_MANY_STEPS / batches), _FEW_STEPS)
        return {"max_epochs": epochs}, max(math.ceil(_STALLED_STEPS / batches), _PATIENCE)
    pooled = math.ceil(batches / _FEW_STEPS)
    return {"max_epochs": max(_FEW_STEPS // batches, 1), "accumulate_grad_batches": pooled}, _PATIENCE
