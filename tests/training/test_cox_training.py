import lifelines.utils
import pandas as pd
import pytest
import torch
from lifelines import CoxPHFitter
from torch import nn

from stratify.nn.cox import CoxHead
from stratify.training.cox import CoxTraining
from stratify.training.metrics import ConcordanceIndex
from stratify.training.runner import quiet_trainer

CPU = torch.device("cpu")


def patients(generator, log_hazard, n=200):
    x = torch.randn(n, 3, generator=generator)
    time = -torch.rand(n, generator=generator).log() / log_hazard(x).exp()
    return x, (20 * time).ceil(), torch.rand(n, generator=generator) < 0.8


def test_the_metric_spans_batches(generator):
    x, time, event = patients(generator, lambda x: x[:, 0])
    metric = ConcordanceIndex()
    for rows in torch.arange(200).tensor_split([0, 7, 120]):
        metric.update(x[rows, 0], time[rows], event[rows])
    assert metric.compute() == pytest.approx(lifelines.utils.concordance_index(time, -x[:, 0], event))


def test_a_bare_head_reaches_the_cox_model(generator):
    x, time, event = batch = patients(generator, lambda x: x[:, 0] - 0.5 * x[:, 1])
    training = CoxTraining(nn.Identity(), CoxHead(3), learning_rate=0.05)
    with quiet_trainer(CPU, max_epochs=1) as trainer:
        trainer.fit(training, iter([batch] * 200))
    table = pd.DataFrame(x.numpy()).assign(time=time.numpy(), event=event.numpy())
    expected = CoxPHFitter().fit(table, "time", "event").params_.tolist()
    assert training.head.weight.tolist() == pytest.approx(expected, abs=2e-3)


def test_a_network_under_the_head_learns_a_hazard_that_is_not_linear(generator):
    train, held_out = (patients(generator, lambda x: 2 * x[:, 0].abs()) for _ in range(2))
    with quiet_trainer(CPU, max_epochs=1) as trainer:
        torch.manual_seed(0)
        training = CoxTraining(nn.Sequential(nn.Linear(3, 16), nn.ReLU()), CoxHead(16), learning_rate=0.03)
        trainer.fit(training, iter([train] * 100), iter([held_out]))
    assert trainer.callback_metrics["held_out_c_index"] > 0.68
