import os
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch
from pytorch_lightning import Callback
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

from stratify import InputError, LearnedFusion
from stratify.data.synthetic import make_cohort
from stratify.nn import KMeans
from stratify.nn.cox import CoxHead
from stratify.nn.encoders import ResidualEncoder
from stratify.nn.kernel import GaussianKernel
from stratify.training.cox import CoxTraining
from stratify.training.fingerprint import fingerprint
from stratify.training.runner import quiet_trainer

DROPOUT = 0.0
COHORT = make_cohort(71, 3, n_features=(40, 30), separation=1.5, missing=0.1)


def model(trainer=None, **options):
    settings = {"objective": "mixed", "max_epochs": 5, "n_iterations": 2, "batch_size": 41, "device": "cpu"}
    return LearnedFusion(3, trainer=trainer, **settings | options)


def assert_same(first, second):
    torch.testing.assert_close(first.network_.state_dict(), second.network_.state_dict(), rtol=0, atol=0)
    pd.testing.assert_frame_equal(first.history_, second.history_)
    pd.testing.assert_series_equal(first.predict_risk(COHORT), second.predict_risk(COHORT))


class Steps(Callback):
    """Records each step's gradients, and fails once `limit` steps are done."""

    def __init__(self, limit=None):
        self.limit, self.gradients = limit, []

    def on_before_optimizer_step(self, trainer, module, optimizer):
        if len(self.gradients) == self.limit:
            raise MemoryError
        trained = [(name, values) for name, values in module.named_parameters() if values.requires_grad]
        self.gradients.append({name: values.grad.clone() for name, values in trained})


def test_an_interrupted_training_resumes_to_the_same_result(tmp_path):
    encoder = nn.Sequential(nn.Dropout(0.2), ResidualEncoder(4))
    with pytest.raises(MemoryError):
        model({"default_root_dir": tmp_path, "callbacks": Steps(5)}, encoder=encoder).fit(COHORT)
    steps = Steps()
    resumed = model({"default_root_dir": tmp_path, "callbacks": steps}, encoder=encoder).fit(COHORT)
    assert len(steps.gradients) == 2 * (len(resumed.history_) - 3) > 0  # an epoch has two steps
    assert_same(resumed, model(encoder=encoder).fit(COHORT))


def test_early_stopping_keeps_the_best_epoch_also_when_run_again(tmp_path):
    options = {"learning_rate": 0.5, "patience": 2}
    fitted = model({"default_root_dir": tmp_path}, max_epochs=40, **options).fit(COHORT)
    assert fitted.best_epoch_ == fitted.history_["held_out_loss"][1:].idxmin()
    assert fitted.history_.index[-1] == fitted.best_epoch_ + 2
    shorter = model(max_epochs=fitted.best_epoch_, **options).fit(COHORT)
    torch.testing.assert_close(shorter.network_.state_dict(), fitted.network_.state_dict())
    assert_same(fitted, model({"default_root_dir": tmp_path}, max_epochs=40, **options).fit(COHORT))


def test_logs_hold_the_history_and_a_foreign_checkpoint_is_refused(tmp_path):
    history = model({"default_root_dir": tmp_path}).fit(COHORT).history_[1:]
    table = pd.read_csv(tmp_path / "csv/version_0/metrics.csv")
    events = EventAccumulator(str(tmp_path / "tensorboard/version_0")).Reload()
    assert table["loss"].dropna().to_numpy().reshape(-1, 2).mean(1) == pytest.approx(
        history["loss"].to_numpy()
    )
    for name in ("held_out_loss", "held_out_c_index"):
        assert table[name].dropna().tolist() == pytest.approx(history[name].tolist())
        assert [event.value for event in events.Scalars(name)] == pytest.approx(history[name].tolist())

    checkpoint = (tmp_path / "last.ckpt").read_bytes()
    with pytest.raises(InputError, match="other data or settings"):
        model({"default_root_dir": tmp_path}).fit(COHORT.select(COHORT.patients[1:]))
    with pytest.raises(InputError, match="other data or settings"):
        model({"default_root_dir": tmp_path}, learning_rate=0.1).fit(COHORT)
    assert (tmp_path / "last.ckpt").read_bytes() == checkpoint


class Stretched(nn.Module):
    def __init__(self, power=1.0):
        super().__init__()
        self.power = power

    def forward(self, squared_distances):
        return torch.exp(-squared_distances) ** self.power


def test_a_checkpoint_is_never_taken_for_a_run_with_other_stages(tmp_path, monkeypatch):
    def fit(folder, trainer=(), **options):
        return model(
            {"default_root_dir": tmp_path / folder, **dict(trainer)}, **{"max_epochs": 2} | options
        ).fit(COHORT)

    first = fit("a", kernel=GaussianKernel(1.5))
    assert_same(first, fit("a", kernel=GaussianKernel(1.5)))
    fit("b", kernel=Stretched())
    others = [
        ("a", {"kernel": GaussianKernel(9)}),
        ("a", {"kernel": GaussianKernel(1.5), "trainer": {"gradient_clip_val": 0.01}}),
        ("a", {"kernel": GaussianKernel(1.5), "optimizer": "SGD"}),
        ("a", {"kernel": GaussianKernel(1.5), "max_epochs": 1}),
        ("b", {"kernel": Stretched(1.0001)}),
    ]
    for folder, options in others:
        with pytest.raises(InputError, match="other stages"):
            fit(folder, **options)
    monkeypatch.setattr(Stretched, "forward", lambda self, distances: torch.exp(-1.0001 * distances))
    with pytest.raises(InputError, match="other stages"):
        fit("b", kernel=Stretched())


def test_a_fingerprint_covers_closures_globals_and_class_attributes(monkeypatch):
    def decaying(decay):
        return lambda groups: torch.optim.AdamW(groups, weight_decay=decay)

    def reads_a_global():
        return DROPOUT

    assert fingerprint(decaying(0)) == fingerprint(decaying(0)) != fingerprint(decaying(10))
    before = fingerprint(reads_a_global), fingerprint(Stretched())
    monkeypatch.setitem(globals(), "DROPOUT", 0.8)
    monkeypatch.setattr(Stretched, "dropout", 0.8, raising=False)
    assert fingerprint(reads_a_global) != before[0] and fingerprint(Stretched()) != before[1]


def test_a_fingerprint_is_the_same_in_another_process():
    stages = "[nn.Sequential(nn.LazyLinear(3), nn.TransformerEncoderLayer(4, 1)), {'b', 'a'}, partial(KMeans)(), max]"
    script = (
        "import torch; from torch import nn; from functools import partial; from stratify.nn import KMeans;"
        "torch.manual_seed(0);"
        f"from stratify.training.fingerprint import fingerprint; print(fingerprint({stages}))"
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        here = fingerprint(eval(stages, {"nn": nn, "partial": partial, "KMeans": KMeans}))
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == here


def test_mixed_precision_follows_float32():
    full, mixed = (
        model({"precision": precision}, encoder=nn.LazyLinear(8)).fit(COHORT).history_["loss"][1:]
        for precision in (32, "bf16-mixed")
    )
    assert mixed[1] != full[1]
    assert mixed[1] == pytest.approx(full[1], rel=0.05)


def train_both(folder, trainer):
    """The fusion and a bare Cox head. With two ranks their shares are unequal, and rank 1 has no event."""
    clinical = COHORT.clinical.assign(event=COHORT.clinical["event"] * (COHORT.patients < "P25"))
    steps, shares = Steps(), []
    encoder = ResidualEncoder(4)
    with nn.modules.module.register_module_forward_pre_hook(
        lambda module, inputs: (
            shares.append(len(inputs[0])) if module.training and type(module) is ResidualEncoder else None
        )
    ):
        options = {**trainer, "callbacks": steps, "default_root_dir": folder / "training"}
        fitted = model(options, encoder=encoder, heads=["sex"], max_epochs=2).fit(
            COHORT.with_clinical(clinical)
        )
    fitted.set_params(trainer=None).save(folder / f"model{fitted.rank_}")
    assert not torch.distributed.is_initialized()

    generator, cox_steps = torch.Generator().manual_seed(0), Steps()
    patients = (
        torch.randn(11, 3, generator=generator),
        torch.rand(11, generator=generator),
        torch.arange(11) < 6,
    )
    rows = [slice(8), slice(8, None)][fitted.rank_] if trainer else slice(None)
    with quiet_trainer(torch.device("cpu"), max_epochs=2, callbacks=cox_steps, **trainer) as cox_trainer:
        torch.manual_seed(0)
        batches = [[values[rows] for values in patients]]
        cox_trainer.fit(
            CoxTraining(nn.Linear(3, 4), CoxHead(4)), *(torch.utils.data.DataLoader(batches, None),) * 2
        )
    return {
        "history": torch.tensor(fitted.history_.to_numpy()),
        "gradients": steps.gradients,
        "cox": [cox_steps.gradients, dict(cox_trainer.callback_metrics)],
        "shares": shares,
    }


def test_two_processes_give_the_loss_and_gradients_of_one(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(server.getsockname()[1]), "WORLD_SIZE": "2"}
    group |= {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, __file__, str(tmp_path)]
    ranks = [subprocess.Popen(command, env=os.environ | group | {"LOCAL_RANK": rank}) for rank in "01"]
    try:
        expected = train_both(tmp_path / "alone", {})
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()

    assert set(expected.pop("shares")) == {28, 29}
    for rank, share in enumerate([{14, 15}, {14}]):
        found = torch.load(tmp_path / f"rank{rank}.pt")
        assert set(found.pop("shares")) == share
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-5, equal_nan=True)
    assert min(values.abs().max() for values in expected["gradients"][1].values()) > 0
    assert [path.name for path in tmp_path.glob("model*")] == ["model0"]
    assert len(list(tmp_path.glob("training/*/version_*"))) == 2  # one CSV log, one for TensorBoard


if __name__ == "__main__":
    result = train_both(Path(sys.argv[1]), {"strategy": "ddp", "devices": 2})
    torch.save(result, Path(sys.argv[1], f"rank{os.environ['LOCAL_RANK']}.pt"))
