import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from fit_process import in_processes, loopback, run_command, sbatch, srun
from pytorch_lightning.callbacks import ModelCheckpoint

import stratify
from stratify.cli.estimators import build_estimator
from stratify.cli.settings.session import SHIPPED

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture
def words(cli, folder):
    return (
        "method=learned",
        "method.max_epochs=3",
        "method.compare=[]",
        "k=3",
        f"data.path={folder}",
        *cli.quick,
    )


@pytest.fixture
def history(folder):
    return stratify.LearnedFusion(3, max_epochs=3).fit(stratify.read_cohort(folder)).history_


def test_an_interrupted_training_resumes_and_its_logs_are_published(cli, words, history, monkeypatch):
    epochs, save = [], ModelCheckpoint.on_train_epoch_end

    def save_and_stop_once(self, trainer, module):
        save(self, trainer, module)
        epochs.append(trainer.current_epoch)
        if len(epochs) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(ModelCheckpoint, "on_train_epoch_end", save_and_stop_once)
    cli(*words, "out=out", status=130)
    assert [path.name for path in Path("out").iterdir()] == ["stratify-unfinished"]
    assert "Resuming" in cli(*words, "out=out").err
    assert epochs == [0, 1, 2]
    model = stratify.load("out/model")
    pd.testing.assert_frame_equal(model.history_, history)
    assert model.trainer is None and not Path("out/stratify-unfinished").exists()
    for pattern in ("last.ckpt", "metrics.csv", "events.out.tfevents.*"):
        assert list(Path("out/training").rglob(pattern))


def test_two_ranks_train_as_one_and_only_the_first_writes(words, history):
    """In a Slurm job of two tasks, without srun."""
    script = Path(stratify.__file__).parents[1] / "scripts" / "run.py"
    ddp = "trainer=ddp", "trainer.devices=2", "trainer.accelerator=cpu"
    run = subprocess.run(
        [sys.executable, script, *words, *ddp],
        env=os.environ | sbatch(2) | loopback(),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert run.returncode == 0, run.stderr
    assert run.stdout.count("Report:") == 1 and run.stderr.count("Training in 2 processes") == 1, run.stderr
    assert "Warning" not in run.stderr and "RANK" not in run.stderr
    (out,) = Path("results").iterdir()
    assert not (out / "stratify-unfinished").exists()
    pd.testing.assert_frame_equal(stratify.load(out / "model").history_, history, atol=1e-4)


def test_the_ranks_of_srun_agree_on_the_folder_and_on_refusing_it(words, history, tmp_path):
    strategy = "trainer.strategy._target_=pytorch_lightning.strategies.DDPStrategy"
    words = [*words, "trainer=ddp", strategy, "trainer.accelerator=cpu"]
    for more, status in (([], 0), (["out=results/taken"], 1)):
        address = loopback()
        ranks = [srun(rank) | address for rank in range(2)]
        found = in_processes(run_command, ranks, tmp_path, words=words + more, directory=tmp_path)
        assert found == ([0, 0], [status, status])
        (out,) = Path("results").iterdir()
        pd.testing.assert_frame_equal(stratify.load(out / "model").history_, history, atol=1e-4)
        out.rename("results/taken")


def test_sigterm_interrupts_a_command(cli, words):
    before = signal.getsignal(signal.SIGTERM)
    terminate = "callbacks.stop={_target_:fit_process.Terminate,hook:on_train_end}"
    assert "Interrupted." in cli(*words, terminate, "out=out", status=130).err
    assert not Path("out/model").exists() and signal.getsignal(signal.SIGTERM) is before


def choices(group):
    return sorted(path.stem for path in (SHIPPED / group).glob("*.yaml"))


def test_every_logger_and_callback_config_works(cli, words, history):
    groups = [f"{group}=[{','.join(choices(group))}]" for group in ("logger", "callbacks")]
    done = cli(*words, *groups, "logger.csv.name=table", "trainer.profiler=simple", "out=out")
    columns = " ".join(pd.read_csv("out/training/table/version_0/metrics.csv"))
    assert all(name in columns for name in ("held_out_loss", "lr-", "DeviceStatsMonitor"))
    for pattern in ("events.out.tfevents.*", "last.ckpt", "epoch=*.ckpt", "fit-profile*.txt"):
        assert list(Path("out/training").rglob(pattern)), pattern
    assert "Trainable params" in done.out and "Epoch 2" in done.out
    model = stratify.load("out/model")
    pd.testing.assert_frame_equal(model.history_, history)
    assert model.trainer is None


OWN = """
from pathlib import Path
from pytorch_lightning import Callback

class Count(Callback):
    def __init__(self, file):
        self.file = Path(file)

    def on_fit_start(self, trainer, module):
        with self.file.open("a") as stream:
            print(type(trainer.strategy.checkpoint_io).__name__, len(trainer.loggers), file=stream)
"""


def test_own_objects_serve_the_fit_and_no_refit_and_the_run_repeats(cli, words):
    Path("my_callbacks.py").write_text(OWN)
    cli.write_config("configs/callbacks/mine.yaml", "count: {_target_: my_callbacks.Count, file: group.txt}")
    options = (
        "method.objective=survival",  # its evidence refits in five folds
        "method.max_epochs=1",
        "callbacks=mine",
        "trainer.callbacks=[{_target_:my_callbacks.Count,file:trainer.txt}]",
        "trainer.logger._target_=pytorch_lightning.loggers.CSVLogger",
        "trainer.plugins._target_=pytorch_lightning.plugins.AsyncCheckpointIO",
        "trainer.profiler={_target_:pytorch_lightning.profilers.SimpleProfiler,filename:times}",
        "trainer.gradient_clip_val=2",
    )
    cli(*words, *options, "out=out")
    assert Path("group.txt").read_text() == Path("trainer.txt").read_text() == "AsyncCheckpointIO 1\n"
    assert len(list(Path().rglob("fit-times*.txt"))) == len(list(Path().rglob("metrics.csv"))) == 1
    assert stratify.load("out/model").trainer == {"gradient_clip_val": 2}
    repeat = "--config-path", "out"
    first = yaml.safe_load(Path("out/config.yaml").read_text())
    assert cli.config(*repeat) == first and first["callbacks"]["count"]["file"] == "group.txt"
    changed = cli.config(*repeat, "callbacks=null", "logger=csv")
    assert (changed["callbacks"], list(changed["logger"])) == ({}, ["csv"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("logger=wandb", "Choose from: csv, tensorboard"),
        ("method=icluf logger=csv", "logger= is for method=learned"),
        ("callbacks.mine._target_=torch.nn.ReLU", "is no Callback"),
        ("callbacks.mine.patience=2", "is no Callback"),
        ("trainer.callbacks=stop", "is no Callback"),
        ("trainer.profiler._target_=torch.nn.ReLU", "is no Profiler"),
        ("trainer.plugins._target_=torch.nn.ReLU", "Lightning refuses"),
        ("logger=csv logger.csv.colour=red", "cannot make a pytorch_lightning.loggers.CSVLogger"),
        ("trainer.strategy._target_=nowhere.Strategy", "Cannot import nowhere.Strategy"),
        ("trainer._target_=torch.nn.ReLU", "can only be pytorch_lightning.Trainer"),
    ],
)
def test_a_faulty_object_gets_one_line(cli, options, message):
    assert message in cli.error("method=learned", *options.split())
    assert not list(Path().iterdir())


def test_only_a_fit_takes_the_groups(cli):
    assert "belong to task=fit" in cli.error("task=benchmark", "logger=csv")


def test_the_seed_reaches_the_stages_and_no_further(cli):
    def weights(seed):
        stage = "method.encoder={_target_:torch.nn.Linear,in_features:3,out_features:2}"
        return build_estimator(cli.config("method=learned", stage, f"seed={seed}"), "cpu").encoder.weight

    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()  # noqa: NPY002

    first = weights(1)
    torch.rand(1)
    before = states()
    assert weights(1).equal(first) and not weights(2).equal(first)
    assert states() == before


def test_partials_and_heads_are_built_and_their_run_is_repeated(cli, words):
    options = (
        "method.optimizer={_target_:torch.optim.SGD,_partial_:true,momentum:0.5}",
        "method.scheduler={_target_:torch.optim.lr_scheduler.ExponentialLR,gamma:0.5}",
        "method.heads.age={_target_:torch.nn.LazyLinear,out_features:1}",
        "method.encoder={_target_:torch.nn.LazyLinear,out_features:4}",
        "method.max_epochs=2",
        "report=false",
    )
    cli(*words, *options, "callbacks=learning_rate_monitor", "out=first")
    rates = pd.read_csv("first/training/csv/version_0/metrics.csv").filter(like="lr-SGD").dropna()
    assert (rates.iloc[-1] / rates.iloc[0]).tolist() == pytest.approx([0.5] * rates.shape[1]) and rates.size
    cli("--config-path", "first", "out=second")
    first, second = (stratify.load(f"{out}/model") for out in ("first", "second"))
    assert first.optimizer == {"name": "SGD", "momentum": 0.5} and list(first.heads_) == ["age"]
    pd.testing.assert_frame_equal(first.history_, second.history_)
