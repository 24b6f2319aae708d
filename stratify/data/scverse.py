"""AnnData and MuData, as objects and as .h5ad and .h5mu files."""

import warnings
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stratify.data.limits import check_size
from stratify.errors import InputError

Tables = tuple[dict[str, pd.DataFrame], pd.DataFrame | None]


def scverse_tables(data: Any, name: str = "omic") -> Tables:
    """The omics (each `X`) and the clinical table (all `obs`). `name` names the one omic of an AnnData."""
    modalities = dict(data.mod) if hasattr(data, "mod") else {name: data}
    omics = {}
    for key, modality in modalities.items():
        if modality.X is None:
            raise InputError(f"{key} has no matrix in X. Copy the layer to use into X.")
        check_size(key, modality.n_obs * modality.n_vars)
        values = modality.X[:]
        values = values.astype(np.float32).toarray() if hasattr(values, "toarray") else np.asarray(values)
        omics[key] = pd.DataFrame(values, index=modality.obs_names, columns=modality.var_names, copy=False)

    clinical = data.obs
    if hasattr(data, "mod"):
        # MuData copies each modality's columns as "modality:column"; they are wanted under their own names.
        clinical = clinical.loc[:, [str(c).partition(":")[0] not in modalities for c in clinical.columns]]
        for modality in modalities.values():
            if modality.obs.shape[1] and modality.obs_names.is_unique:
                clinical = clinical.astype(object).combine_first(modality.obs.astype(object))
    return omics, clinical if clinical.shape[1] else None


def read_scverse(path: Path, name: str = "omic") -> Tables:
    check_size(path.name, path.stat().st_size // 8)
    package = "mudata" if path.suffix.lower() == ".h5mu" else "anndata"
    try:
        module = import_module(package)
    except ImportError:
        raise InputError(f"{path.name} needs {package}: run pip install anndata mudata.") from None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            data = module.read_h5mu(path) if package == "mudata" else module.read_h5ad(path)
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path.name} cannot be read by {package} ({error}). Save it again.") from None
    return scverse_tables(data, name)
