"""Factor analysis of the correlations between patients."""

import torch
from torch import Tensor

from stratify.functional.correlation import standardize_rows
from stratify.functional.minres import inverse_gram, minres, orient
from stratify.functional.varimax import varimax
from stratify.nn.stage import Stage
from stratify.storable import storable


@storable
class FactorAnalysis(Stage):
    """MINRES loadings of patients, rotated by varimax. Differentiable with respect to the input."""

    def __init__(self, *, tol: float = 1e-4, max_iter: int = 200) -> None:
        super().__init__()
        self.tol = tol
        self.max_iter = max_iter

    def forward(self, profiles: Tensor, n_factors: int | Tensor, *, is_root: bool = False) -> Tensor:
        """Map (..., n, p) profiles to (..., n, k) loadings; `n_factors` broadcasts as in `minres`.

        With `is_root`, the rows' inner products are their correlations, and the leading components come first.
        """
        if not is_root:
            unit = standardize_rows(profiles)
            return self.factor(unit @ unit.mT, n_factors)
        start = profiles[..., : int(torch.as_tensor(n_factors, device="cpu").max())]
        if profiles.shape[-1] < profiles.shape[-2]:
            return self.factor(profiles, n_factors, is_root=True, start=start)
        correlations = profiles @ profiles.mT
        correlations.diagonal(dim1=-2, dim2=-1).fill_(1)
        return self.factor(correlations, n_factors, start=start)

    def factor(
        self, matrix: Tensor, n_factors: int | Tensor, *, is_root: bool = False, start: Tensor | None = None
    ) -> Tensor:
        """Loadings from (..., n, n) correlations, or from an (..., n, m) root of them."""
        axes = minres(matrix, n_factors, is_root=is_root, start=start, tol=self.tol, max_iter=self.max_iter)
        return orient(varimax(axes, tol=self.tol / 10))

    @staticmethod
    def projection(profiles: Tensor, loadings: Tensor) -> Tensor:
        """(..., k, p) weights that give a new patient the least-squares fit to its correlations with these."""
        precise = loadings.double()
        scores = (precise @ inverse_gram(precise.mT @ precise)).to(loadings.dtype)
        return torch.einsum("...nk,...np->...kp", scores, standardize_rows(profiles))

    @staticmethod
    def project(new_profiles: Tensor, projection: Tensor) -> Tensor:
        """Map (..., m, p) profiles of new patients to (..., m, k) loadings."""
        return torch.einsum("...kp,...mp->...mk", projection, standardize_rows(new_profiles))
