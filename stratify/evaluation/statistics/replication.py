"""Whether the subtypes called in a new cohort are those of training, and not just the model's cuts through it."""

import pandas as pd
import torch
from torch import Tensor

from stratify.functional.correlation import standardize_rows

MIN_PATIENTS = 5  # in a subtype, and outside it
MIN_FEATURES = 5
COLUMNS = [name + part for name in ("correlation", "in_group") for part in ("", "_null", "_p")]


def replication_tests(
    z: Tensor, codes: Tensor, centroids: Tensor, omics: Tensor, draws: int, generator: torch.Generator
) -> pd.DataFrame:
    """Each testable subtype's `correlation` and `in_group`, with their p-values and the null's 95th percentiles.

    `z` is (n, p) and centred, `codes` (n,) are rows of the (K, p) training `centroids`, and `omics` (p,) is sorted.

    Patients who were picked for resembling a centroid resemble it, and each other, in any cohort. So the null
    does the same picking: it shuffles the centroid's features within each omic, and takes as many patients.
    """
    if len(omics) < MIN_FEATURES:
        return pd.DataFrame(columns=COLUMNS, dtype=float)
    sizes = torch.bincount(codes, minlength=len(centroids))
    unit = standardize_rows(z)
    nearest = (unit @ unit.T).fill_diagonal_(-2).argmax(1)
    noise = torch.rand(draws, len(omics), generator=generator, dtype=torch.float64, device="cpu")
    shuffles = (omics + noise.to(z.device)).argsort(1)
    # The new cohort is centred on its own mix of subtypes, so the centroids must be too.
    centroids = centroids - sizes.to(z.dtype) @ centroids / len(z)
    rows: dict[int, dict[str, float]] = {}
    for code, size in enumerate(sizes.tolist()):
        if min(size, len(z) - size) < MIN_PATIENTS:
            continue
        profiles = torch.cat([centroids[code, None], centroids[code][shuffles]])
        picked = (profiles @ z.T).topk(size).indices
        groups = torch.zeros(draws + 1, len(z), dtype=torch.bool, device=z.device).scatter_(1, picked, True)
        groups[0] = codes == code
        statistics = {
            "correlation": (standardize_rows(groups.to(z.dtype) @ z) * standardize_rows(profiles)).sum(1),
            "in_group": (groups & groups[:, nearest]).sum(1) / size,
        }
        rows[code] = {}
        for name, values in statistics.items():
            rows[code][name] = float(values[0])
            rows[code][f"{name}_null"] = float(values[1:].quantile(0.95))
            rows[code][f"{name}_p"] = float((values >= values[0]).double().mean())
    return pd.DataFrame.from_dict(rows, orient="index", columns=COLUMNS, dtype=float)
