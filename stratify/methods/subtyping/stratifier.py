"""The recommended subtyping method."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real

import pandas as pd
import torch
from torch import Tensor, nn

from stratify.data.prepare.prepared import Prepared
from stratify.errors import InputError
from stratify.methods.subtyping.fusion import FusionSubtyper, final_head
from stratify.methods.subtyping.icluf import ICluF
from stratify.nn.fusion import mean_graph
from stratify.nn.network import FusionNetwork, OmicGraphs
from stratify.nn.relevance import Relevance, agreement_relevance, width_weights
from stratify.nn.separation import Separation
from stratify.nn.spectral import DIFFUSION_TIME, SpectralEmbedding
from stratify.nn.view import View

# The weights are estimated from a sample. Weak subtypes show in only a few of their features there, so an omic is
# narrowed down much only on the evidence of a larger one.
SAMPLE, MAX_SAMPLE, _NARROW = 400, 1200, 0.6
_MIN_FOR_COSINE = 10  # with fewer features, the direction of a profile alone says too little about a patient
_FIRST_WEIGHT = 0.5  # see SpectralEmbedding
_K_STEP = 10
_MIN_SHARED = 20  # sampled patients who have an omic and another one
_LEAST_SHARE = 1e-3  # of the largest weight: patients who have no other omic still need this one


class Stratifier(FusionSubtyper):
    """iCluF's graphs and fusion, on the correlations between patients, with weights for features and omics.

    `omic_weights` replaces the estimated weights of the omics, by name; an omic that is not named counts 1.
    The other settings are those of `ICluF`.
    """

    description = (
        "stratify's default method (Stratifier), which weights features and omics, links patients whose profiles "
        "correlate, and fuses the omics' graphs as in iCluF"
    )
    max_auto_k = 40

    def __init__(
        self,
        n_clusters: int | str = "auto",
        *,
        omic_weights: Mapping[str, float] | None = None,
        n_neighbours: int | None = None,
        n_iterations: int = 7,
        kernel: nn.Module | None = None,
        messages: nn.Module | None = None,
        clustering: nn.Module | None = None,
        compare: Sequence[int] = (),
        adjust: Sequence[str] = (),
        random_state: int | None = 0,
        device: str = "auto",
    ) -> None:
        super().__init__(n_clusters, compare=compare, adjust=adjust, random_state=random_state, device=device)
        self.omic_weights = omic_weights
        self.n_neighbours = n_neighbours
        self.n_iterations = n_iterations
        self.kernel = kernel
        self.messages = messages
        self.clustering = clustering

    def build_network(self, prepared: Prepared) -> FusionNetwork:
        graph, fusion = ICluF.like(self).stages()
        by_hand, omics = self._weights_by_hand(prepared), list(prepared.omics.values())
        relevance = _relevance(prepared)

        encoders = []
        for omic, (values, present) in enumerate(zip(omics, prepared.present.T, strict=True)):
            # Subtracting a patient's mean would mix the dropped features into the kept ones.
            selectivity = float(relevance.selectivity[omic])
            view = View(centre_patients=1 - selectivity, unit=values.shape[1] >= _MIN_FOR_COSINE)
            if selectivity:
                view.scale = relevance.features[omic]
            encoders.append(view.fit(values, present))
        network = FusionNetwork(
            encoders,
            graph,
            fusion,
            SpectralEmbedding(diffusion_time=DIFFUSION_TIME, first_weight=_FIRST_WEIGHT),
            final_head(fusion.clustering),
        )
        network.relevance = relevance.omics * width_weights(omics) if by_hand is None else by_hand
        return network.to(prepared.present.device)

    def choose_k(self, connected: OmicGraphs, present: Tensor, largest: int) -> pd.Series:
        graph, scores = mean_graph(connected.graphs, present, connected.weights), list[float]()
        for last in range(_K_STEP, largest + _K_STEP, _K_STEP):
            ks = torch.arange(len(scores) + 2, min(last, largest) + 1, device="cpu")
            scores += Separation(_FIRST_WEIGHT)(graph, ks).tolist()
            if max(scores) not in scores[-_K_STEP // 2 :]:  # well past the peak
                break
        return pd.Series(scores, pd.RangeIndex(2, len(scores) + 2, name="k"), name="separation")

    def _weights_by_hand(self, prepared: Prepared) -> Tensor | None:
        if (given := self.omic_weights) is None:
            return None
        known = list(prepared.preprocessor.recipes_)
        if not isinstance(given, Mapping) or not given.keys() <= set(known):
            raise InputError(
                f"omic_weights must map names among {', '.join(known)} to weights, not {given!r}."
            )
        weights = [given.get(name, 1) for name in known]
        if not all(isinstance(weight, Real) and 0 <= weight < math.inf for weight in weights) or not any(
            weights
        ):
            raise InputError(f"omic_weights must be numbers from 0 up, and not all 0, unlike {given!r}.")
        shares = [max(given.get(name, 1) / max(weights), _LEAST_SHARE) for name in prepared.omics]
        return torch.tensor(shares, dtype=torch.float32, device=prepared.present.device)


def _relevance(prepared: Prepared) -> Relevance:
    """What the omics' agreement says about their weights, where it can be trusted."""
    omics, n = list(prepared.omics.values()), len(prepared.patients)
    equal = Relevance.equal(omics)
    for size in (min(n, SAMPLE), min(n, MAX_SAMPLE)):
        # The patients are sorted by their values, so even steps cover them all.
        rows = torch.arange(size, device=prepared.present.device) * n // size
        if (found := agreement_relevance(omics, prepared.present, rows)) is None:
            return equal
        if size == n or found.selectivity.max() < _NARROW:
            break
    assert found is not None
    present = prepared.present[rows]
    # In a handful of patients no agreement can show, and its absence says nothing against the omic.
    is_tested = present[present.sum(1) > 1].sum(0) >= min(_MIN_SHARED, size / 4)
    # Selection also z-scores, which would let the rarest lesions of a 0/1 omic decide.
    selects = [
        tested and prepared.kinds[name] != "binary"
        for name, tested in zip(prepared.omics, is_tested.tolist(), strict=True)
    ]
    return Relevance(
        [(found if chosen else equal).features[omic] for omic, chosen in enumerate(selects)],
        # Of two that disagree, neither is the odd one.
        torch.where(is_tested & (is_tested.sum() > 2), found.omics, equal.omics),
        found.selectivity * found.selectivity.new_tensor(selects),
    )
