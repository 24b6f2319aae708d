"""Opens format 1, which held each object's attributes under their names in stratify 0.1.

The names that are read here are frozen: they are in users' files. Only what is built from them follows the
code. Plain values were written as they are today.
"""

from collections.abc import Callable
from typing import Any

import pandas as pd
import torch
from torch import nn

from stratify.persistence.classes import class_name, find_class
from stratify.persistence.reader import Reader
from stratify.storable import constructor_parameters

Old = dict[str, Any]  # an object's attributes; those of a module include its parameters, buffers and children

# The arguments and the state of the stages that kept both under today's names.
_UNCHANGED = {
    "AgreementLoss": ("", ""),
    "ClusterCount": ("max_k n_starts embedding", ""),
    "CrossDiffusion": ("n_neighbours n_iterations", ""),
    "CrossOmicMessages": ("", ""),
    "DenseAffinity": ("kernel", ""),
    "DensityAffinity": ("n_neighbours width squared", ""),
    "FactorAnalysis": ("tol max_iter", ""),
    "GaussianKernel": ("", "log_alpha"),
    "KMeans": ("n_starts temperature", ""),
    "MessagePassingFusion": (
        "n_iterations neighbourhood messages embedding clustering along_edges original checkpointing",
        "",
    ),
    "MetaClustering": ("", ""),
    "MixedLoss": ("losses weights", ""),
    "NeighbourAverage": ("n_neighbours", ""),
    "NeighbourGraph": ("kernel n_neighbours", ""),
    "Neighbourhood": ("original", "log_beta log_mu"),
    "SpectralEmbedding": ("multiply_by_degree diffusion_time tolerance", ""),
    "SurvivalLoss": ("head", ""),
    "View": ("centre_patients standardize unit", "shift scale"),
}
# These only grouped the tensors of another object, which reads them.
_GROUPS = ("FeatureScale", "ProfileView", "Stack")
_VOTE_BUFFERS = {
    "totals": "neighbour_totals",
    "thresholds": "neighbour_thresholds",
    "ballots": "weighted_memberships",
    "averages": "subtype_averaging",
}
_FINAL_STARTS = 30


class Format1Reader(Reader):
    def estimator(self, cls: type, node: dict[str, Any]) -> Any:
        old = self.named(node)
        arguments = {name: old.pop(name) for name in constructor_parameters(cls) if name in old}
        results = {name: value for name, value in old.items() if name.endswith("_")}
        if "assigner_" in results:
            results["predictor_"] = results.pop("assigner_")
            results["subtypes_"] = pd.Index(range(1, results["n_clusters_"] + 1), dtype=int)
        upgrades = {
            "CoxRisk": self._cox_risk,
            "SCFARisk": self._scfa_risk,
            "LearnedFusion": self._learned_fusion,
        }
        if cls.__name__ in upgrades:
            upgrades[cls.__name__](results)
        return self.build(cls, arguments, results)

    def object(self, kind: str, node: Any) -> Any:
        name, attributes = node
        if name.startswith(("torch.nn.", "custom.")):
            module, old = self.blank_module(name), self.named(attributes)
            parts = {part: old.pop(f"_{part}") for part in ("parameters", "buffers", "modules")}
            return self.fill_module(module, old.pop("training"), attributes=old, **parts)
        number = len(self.objects)
        self.objects.append(None)
        old = self.named(attributes)
        old |= old.pop("_parameters", {}) | old.pop("_buffers", {}) | old.pop("_modules", {})
        self.objects[number] = self._upgrade(name, old)
        return self.objects[number]

    def _upgrade(self, name: str, old: Old) -> Any:
        if name in _GROUPS:
            return old
        if name in _UNCHANGED:
            arguments, state = (_pick(old, names) for names in _UNCHANGED[name])
            return self.build_module(name, arguments, state, old["training"])
        upgrades: dict[str, Callable[[Old], Any]] = {
            "BaselineHazard": self._baseline_hazard,
            "ClinicalCox": self._clinical_cox,
            "CovariateEncoder": self._covariate_encoder,
            "CoxHead": self._cox_head,
            "FactorEnsemble": self._factor_ensemble,
            "FactorVote": self._factor_vote,
            "FeatureWeights": self._feature_weights,
            "FusionNetwork": self._fusion_network,
            "NeighbourVote": self._neighbour_vote,
            "NonNegativeAutoencoder": self._autoencoder,
            "Novelty": self._novelty,
            "OmicRecipe": self._omic_recipe,
            "Preprocessor": self._preprocessor,
            "PrognosticIndex": self._prognostic_index,
            "RepresentationCox": self._representation_cox,
            "ResidualEncoder": self._residual_encoder,
        }
        return upgrades[name](old)

    def _preprocessor(self, old: Old) -> Any:
        arguments, results = _pick(old, "adjust max_zero_share"), _pick(old, "encoder_ recipes_ effects_")
        return self.build(find_class("Preprocessor", ()), arguments | {"cap_wild": False}, results)

    def _omic_recipe(self, old: Old) -> Any:
        arguments = {name: old.pop(name) for name in ("name", "source")}
        return self.build(
            find_class("OmicRecipe", ()), arguments, {f"{name}_": value for name, value in old.items()}
        )

    def _covariate_encoder(self, old: Old) -> Any:
        arguments, results = _pick(old, "columns codes_as_levels"), _pick(old, "types_ levels_ fill_")
        return self.build(find_class("CovariateEncoder", ()), arguments, results)

    def _novelty(self, old: Old) -> nn.Module:
        centres = torch.cat([old[f"centre_{omic}"] for omic in range(len(old["limits"]))])
        # Its distances were Euclidean.
        state = {"scales": torch.ones_like(centres), "factors": centres.new_zeros(len(centres), 1)}
        return self.build_module("Novelty", {}, state | {"centres": centres, "limits": old["limits"]})

    def _neighbour_vote(self, old: Old) -> nn.Module:
        state = _pick(old, "present scales weights members shares slopes intercepts")
        state |= {new: old[name] for name, new in _VOTE_BUFFERS.items()} | _state_of(old["kernel"], "kernel")
        state |= {name: points for name, points in old.items() if name.startswith("points_")}
        return self.build_module("NeighbourVote", _pick(old, "views omics"), state)

    def _autoencoder(self, old: Old) -> nn.Module:
        sizes = dict(zip(("n_replicas", "n_hidden", "n_features"), old["encoder"].shape, strict=True))
        return self.build_module(
            "NonNegativeAutoencoder", sizes, _pick(old, "encoder decoder encoder_bias decoder_bias")
        )

    def _feature_weights(self, old: Old) -> nn.Module:
        state = _pick(old, "log_weights relevance selectivity level") | _state_of(old["view"], "view")
        return self.build_module("FeatureWeights", {}, state)

    def _prognostic_index(self, old: Old) -> nn.Module:
        state = {f"{name}s": old[name][None] for name in ("direction", "displacement")}
        return self.build_module("OutcomeIndex", {}, state | _pick(old, "log_factor"))

    def _residual_encoder(self, old: Old) -> nn.Module:
        state = _pick(old, "gain") | _state_of(old["hidden"], "hidden")
        return self.build_module("ResidualEncoder", {"n_hidden": len(old["gain"])}, state)

    def _cox_head(self, old: Old) -> nn.Module:
        arguments = _pick(old, "ties penalty l1_ratio") | {"n_features": len(old["weight"])}
        return self.build_module("CoxHead", arguments, _pick(old, "weight penalty_factors"))

    def _fusion_network(self, old: Old) -> nn.Module:
        graphs = [
            self.build_module("NeighbourGraph", {"kernel": kernel, "n_neighbours": old["n_neighbours"]}, {})
            for kernel in old["kernels"]
        ]
        arguments = _pick(old, "encoders fusion embedding head") | {"graph": graphs}
        return self.build_module("FusionNetwork", arguments, _pick(old, "log_weights relevance"))

    def _learned_fusion(self, results: Old) -> None:
        del results["omic_names_"], results["sized_encoders_"]  # the recipes and `encoder` hold the same
        results["subtypes_by_output_"] = results.pop("subtypes_by_risk_", None)
        network, combination, heads = results.pop("network_"), results.pop("risk_head_"), []
        if class_name(type(network.head)) == "KMeans":  # the head of the last clustering was not stored
            arguments = {"n_starts": _FINAL_STARTS, "temperature": network.head.temperature}
            network.head = self.build_module("KMeans", arguments, {})
        results["outcomes_"] = []
        if combination is not None:  # the risk came from the first two stages of each encoder
            weights, indices = ([stages[place] for stages in network.encoders] for place in (0, 1))
            start = self.build_module(
                "IndexStart", {"weights": weights, "indices": indices, "combination": combination}, {}
            )
            heads = [self.build_module("Head", {"name": "survival", "kind": "survival", "start": start}, {})]
            found = {
                "name_": "survival",
                "kind_": "survival",
                "classes_": pd.Index([]),
                "centre_": 0.0,
                "scale_": 1.0,
            }
            results["outcomes_"] = [self.build(find_class("Outcome", ()), {"column": "survival"}, found)]
        results["module_"] = self.build_module("TrainableFusion", {"network": network, "heads": heads}, {})

    def _factor_ensemble(self, old: Old) -> nn.Module:
        omics, state = old["omics_"], {"n_factors": old["n_factors_"]}
        for position, name in enumerate([*omics, " + ".join(omics) + " side by side"]):
            view = old["views_"].get(name, {"exponentiate": False, "candidates": [], "kept": []})
            parts = view | {"projection": old["projections_"].get(name, [])}
            state |= {f"views.{position}.{key}": torch.as_tensor(value) for key, value in parts.items()}
        return self.build_module(
            "FactorProjection", {"n_omics": len(omics), "analysis": old["analysis"]}, state
        )

    def _factor_vote(self, old: Old) -> nn.Module:
        state = _pick(old, "centroids occupied") | {"cluster_votes": old["ballots"]}
        return self.build_module("FactorVote", _pick(old, "factors meta"), state)

    def _baseline_hazard(self, old: Old) -> nn.Module:
        state = _pick(old, "times hazard") | {"horizon": old["times"].new_tensor(old["horizon"])}
        return self.build_module("BaselineHazard", {}, state)

    def _clinical_cox(self, old: Old) -> nn.Module:
        centre, bends = old["centre"], old["bends"]
        columns = {
            "centre": centre,
            "scale": old["scale"],
            "bend_centre": bends["centre"],
            "bend_scale": bends["scale"],
        }
        state = {name: torch.tensor(values.to_numpy(float)) for name, values in columns.items()}
        state["bent"] = torch.tensor(centre.index.get_indexer(bends.index))
        state |= _head("head", old["weights"]) | _state_of(old["baseline"], "baseline")
        return self.build_module("ClinicalCox", _pick(old, "encoder"), state)

    def _representation_cox(self, old: Old) -> nn.Module:
        state = _pick(old, "centres kept") | _head("head", old["weights"].flatten())
        return self.build_module("RepresentationCox", {}, state)

    def _scfa_risk(self, results: Old) -> None:
        if results["training_"] is None:
            return
        omics, present, (rows, time, event), seed = results["training_"]
        state = {
            "values": torch.cat(list(omics.values()), 1),
            "present": present,
            "time": time.new_full((len(present),), torch.nan).index_put((rows,), time),
            "event": event.new_zeros(len(present)).index_put((rows,), event),
            "seed": torch.tensor(seed % 2**63),
        }
        results["training_"] = self.build_module("TrainingPatients", {}, state)

    def _cox_risk(self, results: Old) -> None:
        scales, ridge, sparse, stack = (
            results.pop(name) for name in ("scales_", "ridge_", "sparse_", "stack_")
        )
        weights = torch.cat([stack["ridge"], stack["sparse"].unsqueeze(0), stack["covariates"]])
        state = _pick(stack, "covariance") | _head("head", weights)
        for position, (name, scale) in enumerate(scales.items()):
            own = scale | _head("ridge", ridge[name]) | _head("sparse", sparse[name])
            state |= {f"omics.{position}.{key}": value for key, value in own.items()}
        results["network_"] = self.build_module("StackedCox", {"n_omics": len(scales)}, state)


def _pick(old: Old, names: str) -> Old:
    return {name: old[name] for name in names.split()}


def _state_of(module: nn.Module, name: str) -> Old:
    return module.state_dict(prefix=f"{name}.", keep_vars=True)


def _head(name: str, weights: torch.Tensor) -> Old:
    """The state of a `CoxHead` with these solved weights."""
    return {
        f"{name}.weight": nn.Parameter(weights, False),
        f"{name}.penalty_factors": torch.ones_like(weights),
    }
