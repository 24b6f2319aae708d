"""Simulated cohorts that have a single cluster, and otherwise resemble a given one.

If the patients are draws from one Gaussian, whatever its covariance, the directions of their principal
component scores are uniformly random and independent of the components' variances. Null cohorts with the
observed variances and random directions therefore give an exact test, with nothing to estimate.

0/1 data are lumpy even without clusters, so their null cohorts come from swaps that keep each feature's
frequency and each patient's burden.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from stratify.methods.subtyping.space import leading_scores

N_COMPONENTS = 8
OUTLIER_SCORE, MAX_OUTLIERS = 4.5, 3
N_BINARY_FEATURES = 50  # few enough for a patient's calls to be the bits of one 64-bit integer
SWAP_ROUNDS = 300

# The cohort's (n, d) points, and a function that draws a number of (n, d) null cohorts.
Null = tuple[Tensor, Callable[[int], Tensor]]


def rotation_null(gram: Tensor, generator: torch.Generator) -> Null:
    """Principal component scores, and null cohorts with the same variances in random directions."""
    scores = _scores_without_outliers(gram)

    def draw(count: int) -> Tensor:
        noise = torch.randn(count, *scores.shape, generator=generator)
        return torch.linalg.qr(noise - noise.mean(1, keepdim=True)).Q * scores.norm(dim=0)

    return scores, draw


def _scores_without_outliers(gram: Tensor) -> Tensor:
    """Leading component scores, without the few patients so far out that each would count as a cluster."""
    for _ in range(MAX_OUTLIERS + 1):
        scores = leading_scores(gram, N_COMPONENTS)
        scores = scores[:, scores.std(0) > 1e-3 * scores[:, 0].std()]
        if not scores.numel() or (extremity := (scores / scores.std(0)).abs().amax(1)).max() < OUTLIER_SCORE:
            break
        kept = torch.arange(len(gram)) != extremity.argmax()
        gram = gram[kept][:, kept]
    return scores.float()


def swap_null(calls: Tensor, generator: torch.Generator) -> Null:
    """The most variable 0/1 calls, and null cohorts with the same margins; the burden is regressed out."""
    spread = calls.float().var(0)
    chosen = spread.argsort(descending=True, stable=True)[:N_BINARY_FEATURES]
    calls = calls[:, chosen[spread[chosen] > 0]]
    width = calls.shape[1]
    if width < 2:
        return torch.empty(0), torch.empty
    bits = torch.arange(width)
    # The swaps are a reversible Markov chain. The cohort and each draw are equally many steps from this
    # start, so they are exchangeable even if the chain mixes slowly.
    start = _swap((calls.long() << bits).sum(1)[:, None], width, generator)

    burden = calls.sum(1, keepdim=True).float()
    trend = torch.nn.functional.normalize(burden - burden.mean(), dim=0)

    def detrended(points: Tensor) -> Tensor:
        return points - trend @ (trend.T @ points)

    def draw(count: int) -> Tensor:
        return detrended((_swap(start.repeat(1, count), width, generator).T[..., None] >> bits & 1).float())

    return detrended(calls.float()), draw


def _swap(bitsets: Tensor, width: int, generator: torch.Generator) -> Tensor:
    """Let random pairs of patients trade one feature for another, in place.

    Each of the (n, draws) integers holds a patient's `width` features as bits. In a round, features are
    paired with those `gap` places higher. Two patients who hold opposite features of a pair may trade them.
    """
    half, bits = len(bitsets) // 2, torch.arange(width)
    for gap in torch.randint(1, width, (SWAP_ROUNDS,), generator=generator).tolist():
        lower_of_pair = int((1 << bits)[(bits // gap % 2 == 0) & (bits + gap < width)].sum())
        first, second = torch.randperm(len(bitsets), generator=generator)[: 2 * half].view(2, half)
        one, other = bitsets[first], bitsets[second]
        differ = one ^ other
        coin_flips = torch.randint(1 << width, one.shape, generator=generator)
        trade = differ & (differ >> gap) & (one ^ (one >> gap)) & lower_of_pair & coin_flips
        trade |= trade << gap
        bitsets[first], bitsets[second] = one ^ trade, other ^ trade
    return bitsets
