import json
from pathlib import Path

import pandas as pd
import pytest
import torch
from saved_models.custom import CLASSES, record

import stratify
from stratify import InputError
from stratify.data.synthetic import make_cohort
from stratify.persistence import folder as persistence

RELEASED = Path(__file__).parents[1] / "saved_models"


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


@pytest.mark.parametrize("folder", sorted(RELEASED.glob("version_*/models/*")), ids=lambda path: path.name)
def test_released_models_still_predict_what_they_did(folder):
    version = folder.parents[1]
    expected = pd.read_csv(version / "predictions" / f"{folder.name}.csv", index_col=0)
    model, new = stratify.load(folder, classes=CLASSES), stratify.read_cohort(version / "new_patients")
    found = model.predict_table(new)
    pd.testing.assert_frame_equal(found, expected, atol=1e-3, check_dtype=False, check_names=False)
    recorded = pd.read_csv(version / "records" / f"{folder.name}.csv", index_col=0)["value"]
    pd.testing.assert_series_equal(record(model, new), recorded.astype(float), atol=1e-3, rtol=1e-3)


def test_models_of_the_current_format_are_kept():
    kept = {
        json.loads(file.read_text())["estimator"]
        for file in RELEASED.glob(f"version_{persistence.FORMAT_VERSION}/models/*/model.json")
    }
    assert kept == {name for name in stratify.__all__ if hasattr(getattr(stratify, name), "fit")}


def test_a_model_comes_back_whole(cohort, tmp_path):
    model = stratify.ICluF(compare=(2, 3), track_silhouette=True).fit(cohort)
    model.save(tmp_path / "model")
    loaded = stratify.load(tmp_path / "model")
    assert vars(loaded).keys() == vars(model).keys() and loaded.get_params() == model.get_params()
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
    description["state"]["assigner_"]["object"][0] = name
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
