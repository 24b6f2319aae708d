"""A few columns that stand in for a linear score of many."""

import torch
from torch import Tensor


def approximate_score(
    x: Tensor, weights: Tensor, n_chosen: int, *, n_forced: int = 0, shrinkage: float = 0.0
) -> tuple[Tensor, Tensor]:
    """Forward selection of (n, p) centred columns, to reproduce `x @ weights` by least squares.

    The first `n_forced` columns come first; `n_chosen` more follow, or fewer if nothing is left to gain.
    `shrinkage` moves the columns' correlations that far towards 0, since few patients overstate them.
    Returns the (k,) columns in order, and (k, k) weights: row i fits the first i + 1, and is 0 after them.
    """
    variance = x.square().mean(0)
    # Only the chosen rows of the covariance are formed, by a pivoted Cholesky factorisation.
    pull = (1 - shrinkage) * (x @ weights) @ x / len(x) + shrinkage * variance * weights
    least_gain, left = 1e-12 * (pull @ weights), variance.clone()
    factor, chosen, steps = x.new_zeros(min(n_forced + n_chosen, x.shape[1]), x.shape[1]), [], []
    for step in range(len(factor)):
        gain = (pull.square() / left).where(left > 1e-9 * variance, 0)
        column = step if step < n_forced else int(gain.argmax())
        if step >= n_forced and gain[column] <= least_gain:
            break
        row = (1 - shrinkage) * x[:, column] @ x / len(x)
        row[column] = variance[column]
        row -= factor[:step, column] @ factor[:step]
        if left[column] > 1e-9 * variance[column]:
            factor[step] = row / left[column].sqrt()
        else:  # a forced column that repeats earlier ones
            factor[step, column], pull[column] = 1, 0
        steps.append(pull[column] / factor[step, column])
        pull, left = pull - steps[-1] * factor[step], left - factor[step].square()
        chosen.append(column)
    columns = torch.tensor(chosen, dtype=torch.long, device=x.device)
    partial = x.new_tensor(steps)[:, None].expand(-1, len(steps)).triu()
    return columns, torch.linalg.solve_triangular(factor[: len(steps), columns], partial, upper=True).T
