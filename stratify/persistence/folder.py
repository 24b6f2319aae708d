"""Saved models: a folder with `model.json` and `tensors.safetensors`."""

import hashlib
import json
import tempfile
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import safetensors.torch

import stratify
from stratify.devices import resolve_device
from stratify.errors import InputError
from stratify.persistence.codec import Decoder, Encoder

FORMAT_VERSION = 1
_DESCRIPTION, _TENSORS = "model.json", "tensors.safetensors"


def save(model: Any, path: str | PathLike[str], *, overwrite: bool = False) -> None:
    """Write the model beside `path` and then move it there, so that no half-written model is left."""
    path = Path(path).expanduser().resolve()
    name = type(model).__name__
    if name not in stratify.__all__:
        raise InputError(f"{name} is not one of stratify's estimators, so it could not be loaded again.")
    if path.exists() and (
        not path.is_dir() or {file.name for file in path.iterdir()} - {_DESCRIPTION, _TENSORS}
    ):
        raise InputError(f"{path} exists and holds something other than a model. Choose another folder.")
    if not overwrite and (path / _DESCRIPTION).exists():
        raise InputError(f"{path} already holds a model. Choose another folder, or pass overwrite=True.")

    encoder = Encoder()
    state = {key: encoder.encode(value) for key, value in vars(model).items()}
    tensors = safetensors.torch.save(encoder.tensors)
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
    """Open a saved model on `device`. `classes` supplies those of any custom stages in it."""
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
        decoder_tensors = safetensors.torch.load(tensors)
        model = _estimator_class(name)()
        decoder = Decoder(decoder_tensors, list(classes), target)
        vars(model).update({key: decoder.decode(value) for key, value in state.items()}, device=device)
    except InputError:
        raise
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        safetensors.SafetensorError,
    ) as error:
        raise InputError(f"The model in {path} is damaged ({error}). Copy it again, or refit it.") from error
    return model


def _estimator_class(name: str) -> Any:
    """Importing the estimator also registers the stages that it can hold."""
    found = getattr(stratify, name) if name in stratify.__all__ else None
    if not hasattr(found, "fit"):
        raise ValueError(f"{name!r} is not an estimator")
    return found


def _checksum(name: str, state: dict[str, Any], tensors: bytes) -> str:
    digest = hashlib.sha256(json.dumps([name, state]).encode())
    digest.update(tensors)
    return digest.hexdigest()
