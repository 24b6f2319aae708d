import copy
import json
import math
import re
import typing
from pathlib import Path

import pandas as pd
import pytest
import torch
from saved_models.custom import CLASSES, record

import stratify
from stratify import InputError, nn
from stratify.data.synthetic import make_cohort
from stratify.persistence import folder as persistence
from stratify.storable import STORABLE, fitted_results

RELEASED = Path(__file__).parents[1] / "saved_models"
released = pytest.mark.parametrize(
    "folder",
    sorted(RELEASED.glob("version_*/models/*")),
    ids=lambda path: f"{path.parents[1].name}-{path.name}",
)


class Cauchy(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.width = torch.nn.Parameter(torch.tensor(width))
        self.last = torch.nn.Sequential(torch.nn.ReLU())

    def forward(self, squared_distances):
        return self.last(1 / (1 + squared_distances / self.width))


@pytest.fixture(scope="module")
def cohort():
    return make_cohort(40, 2, n_features=(30, 20, 20))


@pytest.fixture
def saved(cohort, tmp_path):
    stratify.ICluF(2).fit(cohort).save(tmp_path / "model")
    return tmp_path / "model"


@released
def test_released_models_still_predict_what_they_did(folder):
    version = folder.parents[1]
    expected = pd.read_csv(version / "predictions" / f"{folder.name}.csv", index_col=0)
    model, new = stratify.load(folder, classes=CLASSES), stratify.read_cohort(version / "new_patients")
    found = model.predict_table(new)
    # The merged protocol fits again as it predicts, and another BLAS may stop its solver a step earlier.
    tolerance = 1e-2 if folder.name == "scfa_risk_merged" else 1e-3
    pd.testing.assert_frame_equal(
        found, expected, atol=tolerance, check_dtype=False, check_names=False, check_categorical=False
    )
    recorded = pd.read_csv(version / "records" / f"{folder.name}.csv", index_col=0)["value"]
    pd.testing.assert_series_equal(record(model, new), recorded.astype(float), atol=tolerance, rtol=1e-3)


@released
def test_a_released_model_is_saved_again_without_loss(folder, tmp_path):
    model, new = (
        stratify.load(folder, classes=CLASSES),
        stratify.read_cohort(folder.parents[1] / "new_patients"),
    )
    model.save(tmp_path / "again", patients=True)
    pd.testing.assert_series_equal(
        record(stratify.load(tmp_path / "again", classes=CLASSES), new), record(model, new)
    )


def test_the_kept_models_of_the_current_format_hold_every_estimator_and_stage():
    files = RELEASED.glob(f"version_{persistence.FORMAT_VERSION}/models/*/model.json")
    kept = set(re.findall(r'"(?:class|estimator)": "(\w+)"', " ".join(file.read_text() for file in files)))
    estimators = {name for name in stratify.__all__ if hasattr(getattr(stratify, name), "fit")}
    never_held = {
        "Subtyper",
        "RiskModel",
        "Survival",
        "ProfileView",
        "OmicCox",
    }  # or only inside a state_dict
    unfitted = {"Separation"}
    only_in_format_1 = {"NeighbourVote", "View", "FactorVote", "MetaClustering"}
    assert kept == {*estimators, *STORABLE} - never_held - unfitted - only_in_format_1


@released
def test_only_declared_results_are_saved(folder):
    model = stratify.load(folder, classes=CLASSES)
    for holder in (model, model.preprocessor_, *model.preprocessor_.recipes_.values()):
        assert fitted_results(holder).keys() <= typing.get_type_hints(type(holder)).keys()


@released
def test_a_fitted_state_dict_loads_into_a_fresh_stage(folder):
    def fresh(value):
        if isinstance(value, torch.nn.ModuleList | torch.nn.Sequential):
            return type(value)().extend([fresh(item) for item in value])
        if isinstance(value, nn.Stage) and type(value) not in CLASSES:
            return type(value)(**{name: fresh(item) for name, item in value.constructor_arguments().items()})
        return copy.deepcopy(value)

    model, new = (
        stratify.load(folder, classes=CLASSES),
        stratify.read_cohort(folder.parents[1] / "new_patients"),
    )
    expected = record(model, new)
    stages = {
        name: value for name, value in fitted_results(model).items() if isinstance(value, torch.nn.Module)
    }
    assert stages.keys() - {"novelty_"}
    for name, stage in stages.items():
        setattr(model, name, fresh(stage).eval())
        getattr(model, name).load_state_dict(stage.state_dict())
    pd.testing.assert_series_equal(record(model, new), expected)


def test_renaming_private_attributes_leaves_a_saved_model_working(cohort, tmp_path):
    def release(private):
        class Kernel(nn.Stage):
            def __init__(self, power):
                super().__init__()
                self.power, self.width = power, torch.nn.Parameter(torch.ones(()))
                setattr(self, private, -power)

            def forward(self, squared_distances):
                return (1 + squared_distances / self.width) ** getattr(self, private)

        class Method(stratify.ICluF):
            def __init__(self, **options):
                super().__init__(**options)
                setattr(self, private, "cached")

        return Kernel, Method

    kernel, method = release("_old_name")
    model = method(n_clusters=2, kernel=kernel(2)).fit(cohort)
    torch.nn.init.constant_(model.kernel.width, 3)
    model.save(tmp_path / "model")
    assert not re.search(r'"_\w+"', (tmp_path / "model" / "model.json").read_text())
    loaded = stratify.load(tmp_path / "model", classes=release("_new_name"))
    assert loaded.kernel(torch.tensor(3.0)).item() == 0.25 and loaded._new_name == "cached"
    assert loaded.predict_table(cohort).equals(model.predict_table(cohort))


class Attention(torch.nn.Module):
    """Each patient's features as tokens, through stock layers that hold functions and private state."""

    def __init__(self):
        super().__init__()
        self.tokens = torch.nn.LazyLinear(16)
        self.layer = torch.nn.TransformerEncoderLayer(4, 2, 8, activation="gelu", batch_first=True)
        self.recurrent = torch.nn.GRU(4, 4, batch_first=True)

    def forward(self, points):
        return self.recurrent(self.layer(self.tokens(points).unflatten(-1, (4, 4))))[0].flatten(-2)


def test_stock_layers_and_callbacks_are_no_obstacle(cohort, tmp_path):
    from pytorch_lightning.callbacks import LambdaCallback

    epochs = []
    trainer = {"callbacks": [LambdaCallback(on_train_epoch_end=lambda *_: epochs.append(1))], "precision": 32}
    model = stratify.LearnedFusion(2, encoder=Attention(), max_epochs=2, trainer=trainer).fit(cohort)
    model.save(tmp_path / "model")
    state = torch.get_rng_state()
    loaded = stratify.load(tmp_path / "model", classes=[Attention])
    assert torch.equal(torch.get_rng_state(), state)
    assert len(epochs) == 2 and loaded.trainer == {"precision": 32} and model.trainer is trainer
    pd.testing.assert_frame_equal(loaded.predict_table(cohort), model.predict_table(cohort))
    pd.testing.assert_frame_equal(loaded.fit(cohort).history_, model.history_)  # its encoder is still lazy


def test_what_cannot_be_saved_is_named_and_leaves_nothing(cohort, tmp_path):
    kernel = Cauchy(1.0)
    kernel.squash = math.tanh
    with pytest.raises(InputError, match=r"in kernel\.squash, which cannot be saved"):
        stratify.ICluF(2, kernel=kernel).fit(cohort).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_model_comes_back_whole(cohort, tmp_path):
    model = stratify.ICluF(compare=(2, 3), track_silhouette=True).fit(cohort)
    model.save(tmp_path / "model", patients=True)
    loaded = stratify.load(tmp_path / "model")
    assert (
        vars(loaded).keys() == vars(model).keys() - {"_training"}
        and loaded.get_params() == model.get_params()
    )
    for name, value in vars(model).items():
        if isinstance(value, pd.Series | pd.DataFrame):
            assert getattr(loaded, name).equals(value), name


def test_a_custom_stage_loads_only_when_its_class_is_supplied(cohort, tmp_path):
    stratify.ICluF(2, kernel=Cauchy(0.25)).fit(cohort).save(tmp_path / "model")
    with pytest.raises(InputError, match="custom class Cauchy"):
        stratify.load(tmp_path / "model")
    assert stratify.load(tmp_path / "model", classes=[Cauchy]).kernel(torch.tensor(0.75)).item() == 0.25


@pytest.mark.parametrize("file", ["model.json", "tensors.safetensors"])
@pytest.mark.parametrize("damage", ["truncated", "changed", "missing"])
def test_a_damaged_model_is_refused(saved, file, damage):
    content = (saved / file).read_bytes()
    (saved / file).unlink()
    if damage != "missing":
        changed = (
            content.replace(b'"alpha": null', b'"alpha": 2.25')
            if file == "model.json"
            else content[:-1] + b"?"
        )
        (saved / file).write_bytes(content[:-50] if damage == "truncated" else changed)
    with pytest.raises(InputError, match=r"damaged|not a saved model"):
        stratify.load(saved)


def test_a_later_format_is_refused(saved):
    (saved / "model.json").write_text(json.dumps({"format_version": persistence.FORMAT_VERSION + 1}))
    with pytest.raises(InputError, match="Upgrade stratify"):
        stratify.load(saved)


@pytest.mark.parametrize("name", ["os.system", "subprocess.Popen", "torch.nn.functional"])
def test_a_name_in_the_file_is_never_imported(saved, name):
    description = json.loads((saved / "model.json").read_text())
    description["state"]["results"]["predictor_"]["module"]["class"] = name
    tensors = (saved / "tensors.safetensors").read_bytes()
    description["sha256"] = persistence._checksum("ICluF", description["state"], tensors)
    (saved / "model.json").write_text(json.dumps(description))
    with pytest.raises(InputError, match="damaged"):
        stratify.load(saved)


def test_saving_overwrites_nothing_unasked(saved):
    model = stratify.load(saved)
    with pytest.raises(InputError, match="already holds a model"):
        model.save(saved)
    model.save(saved, overwrite=True)
    with pytest.raises(InputError, match="something other than a model"):
        model.save(saved.parent, overwrite=True)
    assert [path.name for path in saved.parent.iterdir()] == ["model"]


class RandomProjection(nn.Stage):
    def __init__(self):
        super().__init__()
        self.directions = torch.randn(30, 8)

    def forward(self, points):
        return points @ self.directions


class Normalised(nn.Stage):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(30, 8))

    def forward(self, points):
        return self.layer(points)


@pytest.mark.parametrize("stage", [RandomProjection, Normalised])
def test_a_declared_stage_keeps_what_its_constructor_drew(stage, cohort, tmp_path):
    model = stratify.LearnedFusion(2, encoder={"mrna": stage()}, max_epochs=0).fit(cohort)
    model.save(tmp_path / "model")
    torch.rand(1)
    x = model.prepare(cohort).omics["mrna"]
    loaded = stratify.load(tmp_path / "model", classes=[stage])
    torch.testing.assert_close(loaded.network_.encoders[0](x), model.network_.encoders[0](x))


def test_two_classes_of_one_name_are_refused(cohort, tmp_path):
    encoders = {name: type("Encoder", (torch.nn.Identity,), {})() for name in ("mrna", "mirna")}
    with pytest.raises(InputError, match="two classes named Encoder"):
        stratify.LearnedFusion(2, encoder=encoders, max_epochs=0).fit(cohort).save(tmp_path / "model")


def test_an_outside_methods_results_keep_their_types(cohort, tmp_path, generator):
    class Mine(stratify.SNF):
        pass

    model = Mine(2).fit(cohort)
    grades = pd.Categorical(["high", None], ["low", "high"], ordered=True)
    model.table_ = pd.DataFrame({"grade": grades, "count": pd.array([1, None]), "name": ["a", "b"]})
    model.by_omic = {"mrna": nn.KMeans()(torch.eye(4), 2, generator=generator)}
    model.save(tmp_path / "model")
    loaded = stratify.load(tmp_path / "model", classes=[Mine])
    pd.testing.assert_frame_equal(loaded.table_, model.table_)
    assert loaded.by_omic["mrna"].labels.equal(model.by_omic["mrna"].labels)
