import logging
import os
import signal
import warnings
from functools import partial

import pytest
import torch

from stratify.data.io.read import read_cohort
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.methods.factors import choose_features
from stratify.nn.autoencoder import NonNegativeAutoencoder
from stratify.nn.factor_projection import ProfileView
from stratify.training.autoencoder import AutoencoderTraining, score_features
from stratify.training.runner import quiet_trainer

CPU = torch.device("cpu")


def kept(x, seed, original=False):
    view = ProfileView()
    choose_features(view, x, is_omic=True, original=original, generator=torch.Generator().manual_seed(seed))
    return set(view.candidates[view.kept].tolist())


def planted(generator, n, n_modules, correlation):
    """10,000 features of unequal means and variances, of which 500 are correlated in modules."""
    x = torch.randn(n, 10_000, generator=generator)
    columns = torch.randperm(10_000, generator=generator)[:500]
    shared = torch.randn(n, n_modules, generator=generator)[:, torch.arange(500) % n_modules]
    signs = torch.randn(500, generator=generator).sign()
    x[:, columns] = (1 - correlation) ** 0.5 * x[:, columns] + correlation**0.5 * shared * signs
    scales, means = torch.rand(2, 10_000, generator=generator)
    return x * (0.5 + scales) + 5 * means, set(columns.tolist())


@pytest.mark.parametrize(("n", "n_modules", "correlation"), [(60, 1, 0.5), (100, 5, 0.5), (300, 10, 0.3)])
def test_the_filter_keeps_correlated_features(generator, n, n_modules, correlation):
    x, columns = planted(generator, n, n_modules, correlation)
    assert len(kept(x, 1) & columns) >= 0.95 * 500


def test_the_original_settings_choose_at_chance(generator):
    x, columns = planted(generator, 30, 1, 0.8)
    assert 200 < len(kept(x, 1, original=True) & columns) < 350


def test_seeds_agree_on_real_expression(shared):
    x = Preprocessor().fit_transform(read_cohort(shared / "cohorts/cptac_ucec", omics=["mrna"])).omics["mrna"]
    assert len(kept(x, 0) & kept(x, 1)) >= 0.85 * 5000


def training(generator):
    return AutoencoderTraining(
        NonNegativeAutoencoder(8, 3, generator=generator), partial(torch.optim.Adam, lr=0.02)
    )


def test_training_lowers_the_error_and_keeps_the_encoder_non_negative(generator):
    module, x = training(generator), torch.rand(20, 8, generator=generator)
    before = module.autoencoder.reconstruction_error(x)
    with quiet_trainer(CPU, max_epochs=1) as trainer:
        trainer.fit(module, iter([x] * 50))
    assert (module.autoencoder.reconstruction_error(x) < before / 2).all()
    assert module.autoencoder.encoder.min() >= 0


def global_state():
    return (
        torch.get_rng_state().tolist(),
        torch.is_grad_enabled(),
        torch.are_deterministic_algorithms_enabled(),
        torch.backends.cudnn.benchmark,
        list(warnings.filters),
        logging.getLogger("pytorch_lightning").level,
        signal.getsignal(signal.SIGINT),
        dict(os.environ),
    )


def test_a_trainer_is_silent_and_leaves_no_trace(generator, capfd, caplog, recwarn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in {"SLURM_NTASKS": "4", "SLURM_JOB_NAME": "sweep", "SLURM_PROCID": "2"}.items():
        monkeypatch.setenv(name, value)
    loader = torch.utils.data.DataLoader(torch.rand(20, 8, generator=generator), batch_size=5, shuffle=True)
    with torch.no_grad():
        before = global_state()
        with quiet_trainer(CPU, max_epochs=2, deterministic=True) as trainer:
            trainer.fit(training(generator), loader)
        assert global_state() == before
    assert trainer.global_step == 8
    assert (*capfd.readouterr(), caplog.text, list(recwarn), list(tmp_path.iterdir())) == ("", "", "", [], [])


def test_an_interrupt_reaches_the_caller(generator):
    def interrupted():
        yield from torch.rand(3, 4, 8, generator=generator)
        raise KeyboardInterrupt

    before = global_state()
    with pytest.raises(KeyboardInterrupt), quiet_trainer(CPU, max_epochs=1) as trainer:
        trainer.fit(training(generator), interrupted())
    assert global_state() == before


@pytest.mark.parametrize("original", [False, True])
def test_tensors_follow_the_input_device(generator, original):
    x = torch.rand(10, 30, generator=generator)
    with torch.device("meta"):
        scores = score_features(x, original=original, generator=generator)
    assert scores.isfinite().all()
