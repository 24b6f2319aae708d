"""TF32 and bfloat16, which a caller may have turned on, stay out of the numerics."""

import pytest
import torch
from torch.overrides import TorchFunctionMode

import stratify
from stratify.data.synthetic import make_cohort
from stratify.devices import full_precision
from stratify.evaluation.classification import evaluate_classifier
from stratify.evaluation.options import EvidenceOptions
from stratify.evaluation.risk import evaluate_risk, validate_risk
from stratify.evaluation.subtypes import evaluate_subtypes, validate_subtypes

COHORT = make_cohort(60, 2, n_features=(30, 20), separation=2)


def precisions():
    backends = torch.backends
    return backends.cuda.matmul.fp32_precision, backends.mkldnn.matmul.fp32_precision


@pytest.fixture
def default_precision():
    yield
    torch.set_float32_matmul_precision("highest")
    for backend in (torch.backends, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):
        backend.fp32_precision = "none"


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (torch.backends.cuda.matmul, "allow_tf32", True),
        (torch.backends.cuda.matmul, "fp32_precision", "tf32"),
        (torch.backends, "fp32_precision", "tf32"),
    ],
    ids=["allow_tf32", "matmul", "all"],
)
def test_each_way_to_ask_for_tf32_is_put_aside_and_restored(default_precision, owner, name, value):
    setattr(owner, name, value)
    before = precisions()
    with pytest.raises(ZeroDivisionError), full_precision():
        assert precisions() == ("ieee", "ieee") and not torch.backends.cuda.matmul.allow_tf32
        raise ZeroDivisionError
    assert precisions() == before and getattr(owner, name) == value
    setattr(owner, name, False if value is True else "ieee")
    assert precisions()[0] == "ieee"


class Products(TorchFunctionMode):
    """Fails at a float32 matrix product that could be taken in less precision."""

    NAMES = frozenset(["matmul", "mm", "bmm", "addmm", "baddbmm", "einsum", "linear", "cdist"])
    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if function.__name__.strip("_") in self.NAMES and result.dtype == torch.float32:
            assert precisions() == ("ieee", "ieee")
            self.count += 1
        return result


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Stratifier", {"n_clusters": 2}),
        ("SCFA", {"n_clusters": 2}),
        ("LearnedFusion", {"n_clusters": 2, "objective": "survival", "max_epochs": 1}),
        ("SubtypeClassifier", {}),
        ("CoxRisk", {}),
    ],
)
def test_no_fit_prediction_or_evidence_follows_the_callers_precision(default_precision, name, options):
    torch.set_float32_matmul_precision("medium")
    few = EvidenceOptions(resamples=1, permutations=99)
    with Products() as products:
        model = getattr(stratify, name)(device="cpu", **options).fit(COHORT)
        for method in (
            "predict",
            "predict_table",
            "predict_proba",
            "predict_risk",
            "transform",
            "explain",
            "score",
        ):
            getattr(model, method, len)(COHORT)
        if name == "CoxRisk":
            model.predict_survival(COHORT, [100])
            evaluate_risk(model, COHORT, n_folds=2, options=few)
            validate_risk(model, make_cohort(60, 2, n_features=(30, 20), seed=1), options=few)
        elif name == "SubtypeClassifier":
            evaluate_classifier(model, COHORT, n_folds=2)
        elif name == "LearnedFusion":
            model.cross_fit(COHORT)
        elif name == "Stratifier":
            evaluate_subtypes(COHORT, model.labels_, model=model, options=few)
            validate_subtypes(model, COHORT, options=few)
    assert products.count and torch.get_float32_matmul_precision() == "medium"
