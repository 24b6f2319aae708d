"""Cancer subtypes and survival risk from multi-omics data."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that `stratify --help` does not wait for torch.
_PUBLIC = {
    "InputError": "errors",
    "Cohort": "data.cohort",
    "concat": "data.concat",
    "read_cohort": "data.io.read",
    "read_omic": "data.io.read",
    "read_clinical": "data.io.read",
    "Prepared": "data.prepare.prepared",
    "Survival": "data.clinical.survival",
    "Subtyper": "methods.subtyping.subtyper",
    "Clustering": "methods.subtyping.clustering",
    "RiskModel": "methods.risk.risk_model",
    "Stratifier": "methods.subtyping.stratifier",
    "ICluF": "methods.subtyping.icluf",
    "SCFA": "methods.subtyping.scfa",
    "LearnedFusion": "methods.learned.learned_fusion",
    "SNF": "methods.subtyping.baselines",
    "NEMO": "methods.subtyping.baselines",
    "ConcatenatedKMeans": "methods.subtyping.baselines",
    "ConsensusClustering": "methods.subtyping.baselines",
    "SubtypeClassifier": "methods.classifier",
    "SCFARisk": "methods.risk.scfa_risk",
    "CoxRisk": "methods.risk.cox_risk",
    "load": "persistence.folder",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'stratify' has no attribute {name!r}")
    return getattr(import_module(f"stratify.{_PUBLIC[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__])
