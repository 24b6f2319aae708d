"""Whether subtypes still differ among patients who share a level of some column, such as one batch."""

from typing import NamedTuple

import numpy as np

from stratify.evaluation.statistics.association import count_table, cramers_v


class Split(NamedTuple):
    """Some subtypes against the rest."""

    side: np.ndarray  # (n,) whether a patient is in one of them
    strength: float  # Cramér's V with the levels


def strongest_split(levels: np.ndarray, codes: np.ndarray) -> Split:
    """The division of the subtypes in two that follows the levels most closely.

    One subtype that is a batch, or two batches that each hold several, barely raise the V of the whole table.
    """
    table, subtypes = count_table(levels, codes), np.unique(codes)
    # Subtypes that share levels lie together on the first axis of a correspondence analysis.
    sizes = table.sum(0)
    scaled = (table - np.outer(table.sum(1), sizes) / len(codes)) / np.sqrt(np.outer(table.sum(1), sizes))
    ranks = (np.linalg.svd(scaled, full_matrices=False)[2][0] / np.sqrt(sizes)).argsort().argsort()
    sides = [*np.eye(len(sizes), dtype=bool), *(ranks < np.arange(2, len(sizes) - 1)[:, None])]
    strengths = [cramers_v(table @ np.column_stack([side, ~side]).astype(int)) for side in sides]
    return Split(np.isin(codes, subtypes[sides[np.argmax(strengths)]]), max(strengths))


def persistence(gram: np.ndarray, rows: np.ndarray, levels: np.ndarray, side: np.ndarray) -> float:
    """The share of the omics' sum of squares between two sides that is left within the levels.

    It is the product of how much the sides mix within levels, and of how far apart they still are there.
    These patients are at `rows` of the inner products `gram`.
    """
    if len(set(side)) < 2:  # a rare side can be absent from the sample of a large cohort
        return 1.0
    levels = np.unique(levels, return_inverse=True)[1]
    overall = side - side.mean()
    within = side - (np.bincount(levels, side) / np.bincount(levels))[levels]
    if not within.any():
        return 0.0
    # Each level takes up some of the mixing by chance.
    mixing = within @ within / (len(side) - levels.max() - 1) / overall.var(ddof=1)
    contrasts = np.zeros((2, len(gram)), gram.dtype)
    contrasts[:, rows] = overall, within
    apart, apart_within = (_squared_difference(gram, contrast) for contrast in contrasts)
    return float(min(mixing, 1) * (np.clip(apart_within / apart, 0, 1) if apart > 0 else 1))


def _squared_difference(gram: np.ndarray, contrast: np.ndarray) -> float:
    """The squared length of the omics' regression on a centred contrast, less what noise adds to it."""
    return float((contrast @ gram @ contrast - contrast**2 @ gram.diagonal()) / (contrast @ contrast) ** 2)
