"""Saved models: a folder with `model.json` and `tensors.safetensors`."""

import hashlib
import json
import tempfile
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

import stratify
from stratify.devices import resolve_device
from stratify.errors import InputError
from stratify.persistence.classes import find_class
from stratify.persistence.format_1 import Format1Reader
from stratify.persistence.reader import Reader
from stratify.persistence.writer import Writer

FORMAT_VERSION = 2
_READERS = {1: Format1Reader, 2: Reader}
_DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError, safetensors.SafetensorError)
_DESCRIPTION, _TENSORS = "model.json", "tensors.safetensors"


def save(model: Any, path: str | PathLike[str], *, overwrite: bool = False) -> None:
    """Write the model beside `path` and then move it there, so that no half-written model is left."""
    path = Path(path).expanduser().resolve()
    if path.exists() and (
        not path.is_dir() or {file.name for file in path.iterdir()} - {_DESCRIPTION, _TENSORS}
    ):
        raise InputError(f"{path} exists and holds something other than a model. Choose another folder.")
    if not overwrite and (path / _DESCRIPTION).exists():
        raise InputError(f"{path} already holds a model. Choose another folder, or pass overwrite=True.")

    writer = Writer()
    state = writer.estimator(model)
    name, tensors = state.pop("class"), safetensors.torch.save(writer.tensors)
    description = {
        "format_version": FORMAT_VERSION,
        "stratify_version": stratify.__version__,
        "estimator": name,
        "sha256": _checksum(name, state, tensors),
        "state": state,
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".saving-") as scratch:
        staged = Path(scratch, "new")
        staged.mkdir()
        (staged / _TENSORS).write_bytes(tensors)
        (staged / _DESCRIPTION).write_text(json.dumps(description), encoding="utf-8")
        if path.exists():
            path.rename(Path(scratch, "old"))
        staged.rename(path)


def load(path: str | PathLike[str], *, classes: Sequence[type] = (), device: str = "auto") -> Any:
    """Open a saved model on `device`. `classes` supplies those of your own method or stages in it."""
    path = Path(path).expanduser()
    target = resolve_device(device)
    if not (path / _DESCRIPTION).is_file():
        raise InputError(f"{path} is not a saved model: it has no {_DESCRIPTION}. Name a run's model folder.")
    try:
        description = json.loads((path / _DESCRIPTION).read_bytes())
        if description["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {description['format_version']}, from a later stratify; this one "
                f"reads up to version {FORMAT_VERSION}. Upgrade stratify."
            )
        name, state, tensors = description["estimator"], description["state"], (path / _TENSORS).read_bytes()
        if _checksum(name, state, tensors) != description["sha256"]:
            raise ValueError("its checksum does not match")
        reader = _READERS[description["format_version"]](safetensors.torch.load(tensors), classes, target)
        with torch.random.fork_rng(devices=[]):  # constructors draw weights, which the saved ones replace
            model = reader.estimator(_estimator_class(name, classes), state)
        model.device = device
    except InputError:
        raise
    except _DAMAGE as error:
        cause = "is damaged, or your classes have changed since it was saved" if classes else "is damaged"
        raise InputError(f"The model in {path} {cause} ({error}). Copy it again, or refit it.") from error
    return model


def _estimator_class(name: str, classes: Sequence[type]) -> type:
    # Importing stratify's estimators registers the storable classes. Any of them may be inside an outside one.
    ours = {public: getattr(stratify, public) for public in stratify.__all__}
    found = ours.get(name) or find_class(name, classes)
    if not hasattr(found, "fit_prepared"):
        raise ValueError(f"{name!r} is not an estimator")
    return found


def _checksum(name: str, state: dict[str, Any], tensors: bytes) -> str:
    digest = hashlib.sha256(json.dumps([name, state]).encode())
    digest.update(tensors)
    return digest.hexdigest()
