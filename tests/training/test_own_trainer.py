from functools import partial

import pandas as pd
import pytest
import torch
from lifelines.utils import concordance_index
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import LearningRateMonitor, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from sklearn.metrics import balanced_accuracy_score
from torch import nn

from stratify import Cohort, InputError, LearnedFusion
from stratify.data.synthetic import make_cohort
from stratify.training.data import CohortData
from stratify.training.fusion import FusionTraining

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
WHOLE = make_cohort(160, 3, n_features=(40, 30), separation=0.6, missing=0.1)
TRAIN, TEST = WHOLE.select(WHOLE.patients[:110]), WHOLE.select(WHOLE.patients[110:])
QUIET = {"accelerator": "cpu", "enable_progress_bar": False, "enable_model_summary": False}


def test_an_epoch_covers_every_training_patient_once():
    cohort = make_cohort(1500, 3, n_features=(10, 8))
    data = CohortData(cohort, ["label", "survival"], batch_size=200)
    loader, epochs = data.train_dataloader(), []
    for epoch in range(2):
        loader.sampler.set_epoch(epoch)
        epochs.append(list(loader))
        assert [len(batch.rows) for batch in epochs[-1]] == [200] * 6
    held_out = [batch.rows[batch.scored] for batch in data.val_dataloader()]
    assert torch.cat([*held_out, *(batch.rows for batch in epochs[0])]).sort().values.tolist() == list(
        range(1500)
    )
    assert not torch.equal(epochs[0][0].rows, epochs[1][0].rows)

    batch = epochs[0][0]
    clinical = cohort.clinical.loc[data.prepared.patients[batch.rows]]
    assert (
        data.outcomes[0].classes_[batch.outcomes["label"][:, 0].long()].tolist() == clinical["label"].tolist()
    )
    assert batch.outcomes["survival"].tolist() == clinical[["time", "event"]].to_numpy(float).tolist()
    assert torch.equal(batch.omics[0], data.prepared.omics["mrna"][batch.rows])
    with pytest.raises(InputError, match="test="):
        data.test_dataloader()


def test_a_trainer_of_ones_own(tmp_path):
    model = LearnedFusion(
        objective=["labels", "survival"],
        encoder=nn.LazyLinear(8),
        optimizer=partial(torch.optim.AdamW, weight_decay=0.1),
        scheduler={"name": "StepLR", "step_size": 1, "gamma": 0.5},
        batch_size=30,
        n_iterations=1,
        device="cpu",
    )
    data = model.data_module(TRAIN, test=TEST)
    training, saver, logger = model.lightning_module(data), ModelCheckpoint(), CSVLogger(tmp_path)
    callbacks = [saver, LearningRateMonitor("epoch")]
    trainer = Trainer(max_epochs=3, logger=logger, callbacks=callbacks, log_every_n_steps=1, **QUIET)
    trainer.fit(training, data)
    logs = pd.read_csv(f"{logger.log_dir}/metrics.csv")
    assert logs["lr-AdamW/pg1"].dropna().tolist() == pytest.approx([0.02, 0.01, 0.005])
    (validated,), (tested,) = (
        trainer.validate(training, data, verbose=False),
        trainer.test(training, data, verbose=False),
    )
    assert validated["held_out_loss"] == pytest.approx(logs["held_out_loss"].dropna().iloc[-1])

    fresh = model.lightning_module(data).model
    loaded = FusionTraining.load_from_checkpoint(saver.best_model_path, model=fresh, weights_only=True)
    assert loaded.hparams == training.hparams
    assert loaded.hparams["optimizer"] == {"name": "AdamW", "weight_decay": 0.1}
    batches = trainer.predict(loaded, data)
    assert torch.cat([batch["rows"] for batch in batches]).tolist() == list(range(50))
    risks = torch.cat([batch["outputs"]["survival"][:, 0] for batch in batches]).exp()

    fitted = model.fit_trained(loaded, data)
    assert fitted.labels_.index.equals(TRAIN.patients)
    assert fitted.predict_risk(TEST).tolist() == pytest.approx(risks.tolist(), rel=1e-5)
    clinical = TEST.clinical
    assert tested["test_c_index"] == pytest.approx(
        concordance_index(clinical["time"], -risks, clinical["event"])
    )
    expected = balanced_accuracy_score(clinical["label"], fitted.predict(TEST))
    assert tested["test_balanced_accuracy"] == pytest.approx(expected)
    fitted.save(tmp_path / "model")


def test_a_data_module_of_ones_own_and_a_test_cohort_without_labels():
    data = CohortData(TRAIN, ["age", "label"], validation_fraction=0.3, test=Cohort(TEST.omics))
    model = LearnedFusion(objective="labels", scheduler="ReduceLROnPlateau", n_iterations=1, device="cpu")
    training = model.lightning_module(data)
    trainer = Trainer(max_epochs=1, logger=False, enable_checkpointing=False, **QUIET)
    trainer.fit(training, data)
    assert data.held_out.sum() == 33 and trainer.callback_metrics["held_out_balanced_accuracy"] > 0.5
    assert trainer.predict(training, data)[0]["outputs"]["label"].shape == (50, 3)
    with pytest.raises(InputError, match="batches lack label"):
        trainer.validate(training, CohortData(TRAIN), verbose=False)
