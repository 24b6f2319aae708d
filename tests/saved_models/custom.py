"""Users' own stages, as the released models hold them, and what is recorded of each model."""

import pandas as pd
import torch
from torch import nn

import stratify
from stratify import nn as stages
from stratify.functional.distances import squared_distances


class Cauchy(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.log_width = nn.Parameter(torch.tensor(width).log())

    def forward(self, squared_distances):
        return 1 / (1 + squared_distances / self.log_width.exp())


class ScaledAgreement(stages.AgreementLoss):
    def __init__(self, percent):
        super().__init__()
        self.factor = percent / 100

    def forward(self, fused, targets):
        return self.factor * super().forward(fused, targets)


class Toolbox(stages.GaussianKernel):
    """A kernel that also holds the stages that no estimator keeps."""

    def __init__(self):
        super().__init__(2.0)
        self.graph = stages.NeighbourGraph(stages.GaussianKernel(0.7), 4)
        self.dense = stages.DenseAffinity(stages.GaussianKernel(0.3))
        self.density = stages.DensityAffinity(5, 0.4, squared=True)
        self.diffusion = stages.CrossDiffusion(4, 3)
        self.average = stages.NeighbourAverage(6)
        self.count = stages.ClusterCount(3, n_starts=2)
        self.autoencoder = stages.NonNegativeAutoencoder(6, 3, 2, generator=torch.Generator().manual_seed(1))

    def outputs(self):
        """One number from each stage, which depends on all of its settings."""
        generator = torch.Generator().manual_seed(0)
        x, present = torch.randn(2, 24, 6, generator=generator), torch.ones(2, 24, dtype=torch.bool)
        distances = squared_distances(x)
        affinities = self.density(distances, present)
        results = {
            "graph": self.graph(distances, present),
            "dense": self.dense(distances, present),
            "density": affinities,
            "diffusion": self.diffusion(affinities, present),
            "average": self.average(affinities, present),
            "count": self.count(x, present, torch.tensor([6, 5]), generator=generator),
            "autoencoder": self.autoencoder(x[0]),
        }
        return {name: values.detach().double().square().sum().item() for name, values in results.items()}


CLASSES = [Cauchy, ScaledAgreement, Toolbox]


def record(model, new):
    """Everything that a model says about new patients, and a sample of what it holds, as one Series."""
    parts = {"prediction": model.predict_table(new).select_dtypes(exclude=[object, "category"]).stack()}
    if isinstance(model, stratify.SubtypeClassifier):
        parts["probability"] = model.predict_proba(new).stack()
    if isinstance(model, stratify.Subtyper):
        numbers = model.labels_by_k_.apply(
            lambda labels: labels.cat.codes if labels.dtype == "category" else labels
        )
        parts |= {"labels": numbers.stack(), "confidence": model.confidence_}
        parts["similarity"] = model.similarity_.iloc[0]
    if getattr(model, "saw_survival_", False):
        parts["risk"] = model.predict_risk(new)
    if getattr(model, "trained_on_", None):
        parts["heads"] = model.predict_heads(new).select_dtypes(exclude=object).stack()
        parts["probability"] = model.predict_proba(new).stack()
    if hasattr(model, "predict_survival"):
        parts["survival"] = model.predict_survival(new, [300, 900]).stack()
    if isinstance(model, stratify.CoxRisk):
        explained = model.explain(new, 2).set_index(["omic", "feature"], append=True)
        parts["explained"] = explained["contribution"]
        parts["coefficients"] = model.coefficients_.set_index("feature")["log_hazard_ratio"][:5]
    if isinstance(getattr(model, "kernel", None), Toolbox):
        parts["toolbox"] = pd.Series(model.kernel.outputs())
    for name in ("encoder", "loss"):
        if getattr(model, name, None) is not None and getattr(model, "history_", None) is not None:
            parts[f"history with {name}"] = model.history_["held_out_loss"]
    values = {f"{part} {key}": float(value) for part, rows in parts.items() for key, value in rows.items()}
    return pd.Series(values, name="value").rename_axis("result")
