import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from pytorch_lightning.callbacks import ModelCheckpoint

import stratify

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
    script = Path(stratify.__file__).parents[1] / "scripts" / "run.py"
    ddp = "trainer=ddp", "trainer.devices=2", "trainer.accelerator=cpu"
    run = subprocess.run([sys.executable, script, *words, *ddp], capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stderr
    assert run.stdout.count("Report:") == 1 and len(run.stderr.splitlines()) == 4, run.stderr
    (out,) = Path("results").iterdir()
    assert not (out / "stratify-unfinished").exists()
    pd.testing.assert_frame_equal(stratify.load(out / "model").history_, history, atol=1e-4)
