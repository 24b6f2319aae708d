import json
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from stratify.functional.concordance import concordance_index, concordance_influence, concordant_pairs
from stratify.functional.cox import breslow_baseline, cox_loss, elastic_net_penalty, martingale_residuals
from stratify.functional.cox_path import cox_path, cross_validate_cox, event_folds, penalty_grid
from stratify.nn.cox import CoxHead

R = json.loads((Path(__file__).parents[1] / "oracles" / "cox.json").read_text())
STRATIFIED = json.loads((Path(__file__).parents[1] / "oracles" / "cox_strata.json").read_text())
TIES = ["efron", "breslow"]


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


X, TIME, EVENT = tensor(R["x"]), tensor(R["time"]), tensor(R["event"]).bool()


def loss_by_definition(scores, time, event, ties):
    total = -scores[event].sum()
    for when in time[event].unique():
        tied = event & (time == when)
        for gone in range(int(tied.sum())):
            spared = gone / int(tied.sum()) if ties == "efron" else 0
            total = total + (scores + (-spared * tied.double()).log1p())[time >= when].logsumexp(0)
    return total


@pytest.mark.parametrize("ties", TIES)
def test_the_likelihood_is_coxph_s(ties):
    loss = cox_loss(X @ tensor(R[ties]["weights"]), TIME, EVENT, ties=ties, reduction="sum")
    assert float(-loss) == pytest.approx(R[ties]["log_likelihood"], abs=1e-7)


@pytest.mark.parametrize("ties", TIES)
def test_strata_part_the_risk_sets_as_in_coxph(ties):
    wanted, site = STRATIFIED[ties], torch.tensor(STRATIFIED["site"])
    weights = cox_path(X, TIME, EVENT, tensor([0.0]), strata=site, ties=ties)[0]
    assert_close(weights, tensor(wanted["weights"]), atol=1e-6, rtol=0)
    scores = X @ weights + 20 * site  # a stratum's level is its own affair
    loss = cox_loss(scores, TIME, EVENT, ties=ties, reduction="sum", strata=site)
    assert float(-loss) == pytest.approx(wanted["log_likelihood"], abs=1e-7)
    if ties == "breslow":
        residuals = martingale_residuals(scores, TIME, EVENT, torch.ones_like(EVENT), site)
        assert_close(residuals, tensor(wanted["residuals"]), atol=1e-5, rtol=0)


@pytest.mark.parametrize("ties", TIES)
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1, 1e5), (60, 0), (1e4, 0)])
def test_scores_of_any_size_give_the_loss_and_gradient_of_the_definition(ties, scale, shift):
    scores = (X[:, 0] * scale + shift).requires_grad_()
    found, wanted = (
        cox_loss(scores, TIME, EVENT, ties=ties, reduction="sum"),
        loss_by_definition(scores, TIME, EVENT, ties),
    )
    assert_close(found, wanted)
    assert_close(torch.autograd.grad(found, scores), torch.autograd.grad(wanted, scores))
    assert_close(
        cox_loss(scores.float(), TIME, EVENT, ties=ties).double(), wanted / EVENT.sum(), rtol=1e-3, atol=0
    )


def test_without_ties_the_loss_is_pycox_s(generator):
    from pycox.models.loss import cox_ph_loss

    time = torch.randperm(len(X), generator=generator).double() - 20
    assert_close(cox_loss(X[:, 0], time, EVENT), cox_ph_loss(X[:, 0], time, EVENT.double(), eps=0))


@pytest.mark.parametrize("ties", TIES)
def test_first_and_second_derivatives(ties):
    scores = X[:25, :2].T.clone().requires_grad_()
    assert torch.autograd.gradcheck(lambda s: cox_loss(s, TIME[:25], EVENT[:25], ties=ties), scores)
    assert torch.autograd.gradgradcheck(lambda s: cox_loss(s, TIME[:25], EVENT[:25], ties=ties), scores)


@pytest.mark.parametrize("n", [0, 1, 20])
def test_a_batch_without_events_gives_zero(n):
    scores = X[:n, 0].clone().requires_grad_()
    loss = cox_loss(scores, TIME[:n], torch.zeros(n))
    loss.backward()
    assert loss == 0 and not scores.grad.any()


def test_mistakes_are_refused():
    with pytest.raises(ValueError, match="last dimension"):
        cox_loss(X[:, :1], TIME, EVENT)
    with pytest.raises(ValueError, match="missing"):
        cox_loss(X[:, 0], TIME.where(TIME > 1, torch.nan), EVENT)
    with pytest.raises(ValueError, match="ties"):
        cox_loss(X[:, 0], TIME, EVENT, ties="exact")


def test_the_baseline_hazard_is_basehaz_s():
    times, hazard = breslow_baseline(X @ tensor(R["breslow"]["weights"]), TIME, EVENT)
    known = torch.isin(tensor(R["baseline"]["time"]), TIME[EVENT])
    assert_close(times, tensor(R["baseline"]["time"])[known])
    assert_close(hazard, tensor(R["baseline"]["hazard"])[known], rtol=1e-6, atol=0)


def test_martingale_residuals_are_the_gradient_on_a_subset():
    include, scores = X[:, 2] > 0, X[:, 0].clone().requires_grad_()
    cox_loss(scores[include], TIME[include], EVENT[include], ties="breslow", reduction="sum").backward()
    assert_close(martingale_residuals(scores.detach(), TIME, EVENT, include), -scores.grad)


@pytest.mark.parametrize("ties", TIES)
def test_unpenalised_weights_are_coxph_s(ties):
    head = CoxHead(8, ties=ties).double()
    optimizer = torch.optim.LBFGS(
        head.parameters(),
        max_iter=200,
        tolerance_grad=1e-10,
        tolerance_change=0,
        line_search_fn="strong_wolfe",
    )

    def closure():
        optimizer.zero_grad()
        loss = head.loss(head(X), TIME, EVENT)
        loss.backward()
        return loss

    optimizer.step(closure)
    for found in (head.weight.detach(), cox_path(X, TIME, EVENT, tensor([0]), ties=ties)[0]):
        assert_close(found, tensor(R[ties]["weights"]), rtol=0, atol=1e-6)


def test_the_head_penalises_each_feature_by_its_factor():
    head = CoxHead(3, penalty=2, l1_ratio=0.25, penalty_factors=torch.tensor([0, 1, 2]))
    head.weight.data = torch.tensor([9.0, -2, 1])
    scores = head(X[:, :3].float())
    penalty = head.loss(scores, TIME, EVENT) - cox_loss(scores, TIME, EVENT)
    assert penalty.item() == pytest.approx(2 * ((0.5 + 1.5) + 2 * (0.25 + 0.375)), rel=1e-5)


@pytest.mark.parametrize("case", R["paths"])
def test_the_path_is_glmnet_s_with_exact_zeros(case):
    glmnet = R["paths"][case]
    settings = {"l1_ratio": glmnet["l1_ratio"], "factors": tensor(glmnet["factors"])}
    penalties = penalty_grid(X, TIME, EVENT, n_penalties=30, smallest=1e-3, **settings)
    assert_close(penalties, tensor(glmnet["penalties"]), rtol=1e-5, atol=0)
    path = cox_path(X, TIME, EVENT, penalties, **settings)
    assert_close(path, tensor(glmnet["weights"]), rtol=0, atol=1e-5)
    assert torch.equal(path == 0, tensor(glmnet["weights"]).abs() < 1e-7)


def test_cross_validation_is_cv_glmnet_s():
    penalties, folds = tensor(R["paths"]["elastic_net"]["penalties"]), torch.tensor(R["folds"])
    found = cross_validate_cox(X, TIME, EVENT, penalties, folds)
    assert float(found.penalty) == pytest.approx(R["validated"]["penalty"])
    # glmnet measures from the saturated model, and divides by the events.
    deviance, wanted = found.deviance / EVENT.sum(), tensor(R["validated"]["deviance"])
    assert_close(deviance - deviance[0], wanted - wanted[0], rtol=0, atol=1e-4)
    early = cross_validate_cox(X, TIME, EVENT, penalties, folds, patience=3)
    assert early.deviance[-1] == torch.inf
    assert_close(early.weights, cox_path(X, TIME, EVENT, found.penalty[None])[0])


@pytest.mark.parametrize("ties", TIES)
def test_a_batch_with_masks_equals_separate_fits_on_subsets(ties, generator):
    features = X + torch.randn(3, *X.shape, generator=generator)
    include, penalties = torch.rand(3, len(X), generator=generator) < 0.6, tensor([0.2, 0.05, 0.01])
    together = cox_path(features, TIME, EVENT, penalties, include=include, ties=ties)
    for found, x, rows in zip(together, features, include, strict=True):
        assert_close(
            found, cox_path(x[rows], TIME[rows], EVENT[rows], penalties, ties=ties), rtol=0, atol=1e-5
        )


@pytest.mark.parametrize("seed", range(4))
def test_the_path_is_optimal_with_more_features_than_patients(seed):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(30, 50, generator=generator).double() + 2 * torch.randn(30, 1, generator=generator)
    time, event, offset = TIME[:30], EVENT[:30], X[:30, 0]
    penalties = penalty_grid(x, time, event, n_penalties=15, smallest=0.005, l1_ratio=0.9)
    path = cox_path(x, time, event, penalties, l1_ratio=0.9, offset=offset).requires_grad_()
    loss = cox_loss(path @ x.T + offset, time, event, ties="breslow", reduction="sum") / 30
    (loss + penalties * elastic_net_penalty(path, 0.9)).sum().backward()
    assert (path.grad.abs() <= 0.9 * penalties[:, None] * (path == 0) + 1e-5).all()


@pytest.mark.parametrize("trouble", ["collinear", "separated", "wide"])
def test_hard_problems_in_float32_reach_the_optimum(trouble, generator):
    x = torch.randn(40, 80 if trouble == "wide" else 6, generator=generator)
    time, event = torch.arange(40.0), EVENT[:40]
    if trouble == "collinear":
        x[:, 1], x[:, 3] = x[:, 0], x[:, 2] + 1e-4 * x[:, 3]
    if trouble == "separated":
        x[:, 0] = -time / 10
    penalties = torch.logspace(0, -4, 6)
    path = cox_path(x, time, event, penalties, l1_ratio=1).double().requires_grad_()
    loss = cox_loss(path @ x.double().T, time, event, ties="breslow", reduction="sum") / 40
    (loss + penalties * elastic_net_penalty(path, 1)).sum().backward()
    assert (path.grad.abs() <= penalties[:, None] * (path == 0) + 1e-5).all()


def test_the_chosen_model_is_exact_however_loose_the_folds():
    penalties, folds = tensor(R["paths"]["elastic_net"]["penalties"]), torch.tensor(R["folds"])
    found = cross_validate_cox(X, TIME, EVENT, penalties, folds, tolerance=1e-2)
    assert_close(found.weights, cox_path(X, TIME, EVENT, found.penalty[None])[0], rtol=0, atol=1e-6)


def test_folds_share_out_the_events(generator):
    folds = event_folds(EVENT, 7, generator=generator)
    for counts in (folds.bincount(), folds[EVENT].bincount()):
        assert len(counts) == 7 and counts.max() - counts.min() <= 1


def test_concordance_and_its_error_are_survival_s():
    index, influence = concordance_influence(
        *concordant_pairs(X @ tensor(R["breslow"]["weights"]), TIME, EVENT)
    )
    assert [float(index), float(influence.norm())] == pytest.approx(list(R["concordance"].values()))


def test_concordance_is_lifelines_in_blocks_and_with_ties(generator):
    from lifelines.utils import concordance_index as reference

    risk, time = (
        torch.randint(20, (2, 2500), generator=generator),
        torch.randint(90, (2500,), generator=generator),
    )
    event = torch.rand(2500, generator=generator) < 0.6
    wanted = [reference(time.numpy(), -row.numpy(), event.numpy()) for row in risk]
    assert concordance_index(risk, time, event).tolist() == pytest.approx(wanted)
    assert concordance_index(risk, time, event & False).isnan().all()


def test_every_tensor_is_made_on_the_input_s_device(generator):
    head, factors = CoxHead(8, penalty=0.1).double(), tensor(R["paths"]["factors"]["factors"])
    with torch.device("meta"):
        head.loss(head(X), TIME, EVENT).backward()
        penalties = penalty_grid(X, TIME, EVENT, n_penalties=4, factors=factors)
        folds = event_folds(EVENT, 3, generator=generator)
        results = [
            head.weight.grad,
            cox_loss(X[:, 0] * 1e4, TIME, EVENT),
            cox_path(X, TIME, EVENT, penalties, ties="efron"),
            *cross_validate_cox(X, TIME, EVENT, penalties, folds),
            *breslow_baseline(X[:, 0], TIME, EVENT),
            concordance_index(X.T, TIME, EVENT),
        ]
    assert all(result.is_cpu and result.isfinite().all() for result in results)
