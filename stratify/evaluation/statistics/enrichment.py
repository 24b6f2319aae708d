"""Gene set enrichment with the patient, not the gene, as the unit.

Each patient gets a score for each set, and the subtypes are compared on those scores. The null is therefore
that of shuffled labels, which holds however strongly a set's genes are correlated.
"""

import numpy as np
import pandas as pd
import torch
from scipy import sparse, special, stats
from torch import Tensor

MAX_Z = 3.0  # one wild value must not decide a patient's score
BLOCK_ELEMENTS = 2**22


def set_scores(values: Tensor, members: sparse.csr_array, weights: np.ndarray) -> np.ndarray:
    """The (n, sets) mean z-score of each set's features, less that of the other features.

    `values` are (n, p), `members` (sets, p) indicators, and `weights` (p,) the features' weights in a mean.
    """
    inside, total = np.zeros((members.shape[0], len(values))), np.zeros(len(values))
    columns = members.multiply(weights).astype(np.float32).tocsc()
    width = max(1, BLOCK_ELEMENTS // len(values))
    for start in range(0, values.shape[1], width):
        block = slice(start, start + width)
        z = values[:, block] - values[:, block].mean(0)
        spread = (z.square().sum(0) / (len(z) - 1)).sqrt().clamp(min=torch.finfo(z.dtype).tiny)
        z_scores = z.div_(spread).clamp_(-MAX_Z, MAX_Z).cpu().numpy().T
        inside += columns[:, block] @ z_scores
        total += weights[block].astype(np.float32) @ z_scores
    sizes = (members @ weights)[:, None]
    scores = inside / sizes - (total - inside) / (weights.sum() - sizes)
    return (scores - scores.mean(1, keepdims=True)).T


def compare_scores(scores: pd.DataFrame, groups: pd.Series) -> pd.DataFrame:
    """Each group against the rest in each column: the difference of means, and the Wilcoxon rank-sum p."""
    n, sizes = len(groups), groups.value_counts(sort=False)
    sizes = sizes[(sizes >= 2) & (n - sizes >= 2)]
    members = (groups.to_numpy() == sizes.index.to_numpy()[:, None]).astype(float)
    inside = sizes.to_numpy()[:, None]
    difference = members @ (scores - scores.mean()).to_numpy() * n / (inside * (n - inside))
    ranks = stats.rankdata(scores, axis=0) - (n + 1) / 2
    # The variance of the ranks themselves allows for ties.
    variance = (inside * (n - inside) / (n - 1) * ranks.var(0)).clip(1e-12)
    p = 2 * special.ndtr(-abs(members @ ranks) / np.sqrt(variance))
    index = pd.MultiIndex.from_product([sizes.index, scores.columns], names=["subtype", "gene_set"])
    return pd.DataFrame({"score": difference.ravel(), "p": p.ravel()}, index).reset_index()
