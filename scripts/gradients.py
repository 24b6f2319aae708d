"""Generated cohorts that have no subtypes. Each function maps a random generator to omics, patients in rows."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit

Omics = dict[str, np.ndarray | pd.DataFrame]
N, P = 200, 400


def _along(rng: Generator, *scores: np.ndarray, width: int = P) -> np.ndarray:
    """Noise, with each score moving its own random mix of the features."""
    latent = np.column_stack(scores)
    loadings = rng.normal(0, 0.6, (len(scores), width))
    return latent @ loadings + rng.normal(size=(len(latent), width))


def _even(rng: Generator, n: int = N) -> np.ndarray:
    return rng.uniform(-2, 2, n)


def noise(rng: Generator, n: int = N, width: int = P) -> Omics:
    return {"a": rng.normal(size=(n, width))}


def gaussian(rng: Generator, n: int = N) -> Omics:
    return {"a": _along(rng, *rng.normal(size=(5, n)))}


def negative_binomial(rng: Generator) -> Omics:
    mean = np.exp(
        rng.normal(4, 1.5, P) + rng.normal(0, 0.4, (N, 1)) + 0.3 * _along(rng, *rng.normal(size=(3, N)))
    )
    return {"mrna": rng.negative_binomial(5, 5 / (5 + mean)).astype(float)}


def uniform(rng: Generator, n: int = N, dimensions: int = 1) -> Omics:
    return {"a": _along(rng, *(_even(rng, n) for _ in range(dimensions)))}


def skewed(rng: Generator) -> Omics:
    return {"a": _along(rng, rng.lognormal(0, 0.8, N), rng.exponential(size=N))}


def arc(rng: Generator, n: int = N, turn: float = 0.5) -> Omics:
    angle = rng.uniform(0, 2 * np.pi * turn, n)
    return {"a": _along(rng, 2 * np.cos(angle), 2 * np.sin(angle))}


def switches(rng: Generator) -> Omics:
    """Each feature turns on at its own point of the gradient."""
    return {"a": 3 * expit(4 * (_even(rng)[:, None] - _even(rng, P))) + rng.normal(size=(N, P))}


def waves(rng: Generator, other_factors: float = 0) -> Omics:
    """Each feature is on for its own stretch of the gradient, as in differentiation."""
    noise = _along(rng, *other_factors * rng.normal(size=(4, N)))
    return {"a": 3 * np.exp(-((_even(rng)[:, None] - _even(rng, P)) ** 2)) + noise}


def parabola(rng: Generator) -> Omics:
    score = rng.normal(size=N)
    return {"a": _along(rng, 1.5 * score, 0.7 * score**2)}


def mixture(rng: Generator) -> Omics:
    """Three cell types in any proportions, as counts."""
    mean = rng.dirichlet([1.5] * 3, N) @ np.exp(rng.normal(4, 1.5, P) + rng.normal(0, 1.2, (3, P)))
    return {"mrna": rng.negative_binomial(10, 10 / (10 + mean)).astype(float)}


def student(rng: Generator) -> Omics:
    return {"a": _along(rng, *rng.standard_t(2, (3, N)))}


def outliers(rng: Generator) -> Omics:
    values = _along(rng, _even(rng))
    values[:6] += rng.normal(0, 6, (6, P))
    return {"a": values}


def absent_omics(rng: Generator) -> Omics:
    score = _even(rng)
    return {name: pd.DataFrame(_along(rng, score, width=150))[rng.random(N) > 0.3] for name in "abc"}


def mutations(rng: Generator, n: int = N) -> Omics:
    """Independent genes, a few of them common, under an uneven burden."""
    odds = np.r_[0, -0.5, -1, rng.normal(-3, 0.7, 37)] + rng.normal(0, 0.7, (n, 1))
    return {"mutations": (rng.random(odds.shape) < expit(odds)).astype(float)}


def mutation_gradient(rng: Generator) -> Omics:
    odds = rng.normal(-1.5, 0.7, 60) + rng.normal(size=(N, 1)) * rng.normal(0, 0.7, 60)
    return {"mutations": (rng.random(odds.shape) < expit(odds)).astype(float)}


def mixed_kinds(rng: Generator) -> Omics:
    score = rng.normal(size=N)
    arms = np.rint(0.4 * _along(rng, score, width=20)).clip(-1, 1)
    return {"a": _along(rng, score), "arms": arms, **mutations(rng)}


GRADIENTS: dict[str, Callable[[Generator], Omics]] = {
    "noise": noise,
    "noise, 40 patients": partial(noise, n=40),
    "noise, 10 features": partial(noise, width=10),
    "Gaussian": gaussian,
    "Gaussian, 40 patients": partial(gaussian, n=40),
    "negative binomial": negative_binomial,
    "uniform": uniform,
    "uniform, 40 patients": partial(uniform, n=40),
    "uniform, 1,000 patients": partial(uniform, n=1000),
    "square": partial(uniform, dimensions=2),
    "cube": partial(uniform, dimensions=3),
    "skewed": skewed,
    "half circle": arc,
    "half circle, 1,000 patients": partial(arc, n=1000),
    "horseshoe": partial(arc, turn=0.8),
    "switches": switches,
    "waves": waves,
    "waves, with other factors": partial(waves, other_factors=0.7),
    "parabola": parabola,
    "cell mixture": mixture,
    "Student's t": student,
    "outliers": outliers,
    "absent omics": absent_omics,
    "mutations": mutations,
    "mutations, 1,000 patients": partial(mutations, n=1000),
    "mutation gradient": mutation_gradient,
    "mixed kinds": mixed_kinds,
}
