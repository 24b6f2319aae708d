"""Cancer subtypes and survival risk from multi-omics data."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that `stratify --help` does not wait for torch.
_PUBLIC = {
    "InputError": "errors",
    "Cohort": "data.cohort",
    "read_cohort": "data.read",
    "read_omic": "data.read",
    "read_clinical": "data.read",
    "Stratifier": "methods.stratifier",
    "ICluF": "methods.icluf",
    "SCFA": "methods.scfa",
    "LearnedFusion": "methods.learned",
    "SNF": "methods.baselines",
    "NEMO": "methods.baselines",
    "ConcatenatedKMeans": "methods.baselines",
    "ConsensusClustering": "methods.baselines",
    "SCFARisk": "methods.scfa_risk",
    "CoxRisk": "methods.cox_risk",
    "load": "methods.persistence",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'stratify' has no attribute {name!r}")
    return getattr(import_module(f"stratify.{_PUBLIC[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__])
