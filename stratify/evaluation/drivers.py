"""The features and omics that tell the subtypes apart."""

from collections.abc import Mapping
from itertools import product

import numpy as np
import pandas as pd
import torch
from scipy import special
from torch import Tensor

from stratify.data.prepare.prepared import Prepared
from stratify.evaluation.options import EvidenceOptions
from stratify.evaluation.statistics import adjust_p
from stratify.methods.subtyping.space import centred

BLOCK_ELEMENTS = 2**20
QUICK_DRAW, QUICK_DRAW_PER_SUBTYPE = 200, 20  # patients that each tree of the default forest draws
TOP_SHARE = 0.25
MARKER_COLUMNS = ["subtype", "omic", "feature", "effect_size", "mean_in", "mean_out", "p", "p_adjusted"]


def forest_importance(prepared: Prepared, groups: pd.Series, options: EvidenceOptions) -> pd.DataFrame:
    """Each feature's Gini importance in a random forest that learns the subtypes, the largest first."""
    from sklearn.ensemble import RandomForestClassifier

    omics = zip(prepared.omics.values(), prepared.present.T, strict=True)
    blocks = [centred(values, present) for values, present in omics]
    # The forest takes values less than 1e-7 apart for equal, so an omic in tiny units is scaled up.
    features = torch.cat([block.div_(block.amax().clamp(1e-30, 1)).T for block in blocks]).cpu().numpy().T
    draw = max(QUICK_DRAW, QUICK_DRAW_PER_SUBTYPE * groups.nunique())
    quick = options.trees <= EvidenceOptions.trees and draw < len(groups)
    forest = RandomForestClassifier(
        options.trees, max_samples=draw if quick else None, random_state=options.seed % 2**32
    ).fit(features, groups.cat.codes)
    table = pd.DataFrame(
        {
            "omic": np.repeat(list(prepared.features), [len(names) for names in prepared.features.values()]),
            "feature": np.concatenate([names.to_numpy(object) for names in prepared.features.values()]),
            "importance": forest.feature_importances_,
        }
    )
    return table.sort_values("importance", ascending=False, kind="stable", ignore_index=True)


def omic_contributions(importance: pd.DataFrame) -> pd.DataFrame:
    """Each omic's share of the importance: over all its features, and over its top quarter as in iCluF."""
    by_omic = importance.groupby("omic", sort=False)["importance"]
    top = by_omic.agg(lambda values: values.nlargest(int(np.ceil(TOP_SHARE * len(values)))).sum())
    total = by_omic.sum()
    table = {"features": by_omic.size(), "share": total / total.sum(), "top_quarter_share": top / top.sum()}
    return pd.DataFrame(table).sort_values("share", ascending=False)


def top_feature_overlap(importances: Mapping[str, pd.DataFrame], top: int = 100) -> pd.DataFrame:
    """How many of each omic's `top` features every two cohorts share.

    `importances` maps a cohort's name to its `feature_importance` table. Features that the forest never
    used are not counted among the top. `by_chance` is the overlap of random choices of the same sizes.
    """
    lists = {
        (cohort, omic): (
            set(rows[rows["importance"] > 0].nlargest(top, "importance")["feature"]),
            set(rows["feature"]),
        )
        for cohort, table in importances.items()
        for omic, rows in table.groupby("omic")
    }
    rows, order = [], list(importances)
    for (first, omic), (second, other) in product(lists, repeat=2):
        if omic == other and order.index(first) < order.index(second):
            (top_a, all_a), (top_b, all_b) = lists[first, omic], lists[second, omic]
            chance = len(all_a & all_b) * len(top_a) / len(all_a) * len(top_b) / len(all_b)
            shared = len(top_a & top_b)
            rows.append((omic, first, second, shared, chance, shared / max(len(top_a | top_b), 1)))
    return pd.DataFrame(rows, columns=["omic", "first", "second", "shared", "by_chance", "jaccard"])


def marker_features(prepared: Prepared, groups: pd.Series, count: int) -> pd.DataFrame:
    """For each subtype and omic, the features that differ most from the other patients', by Cohen's d.

    The p-values (Student's t, adjusted over all of the omic's tests) are descriptive: the subtypes came
    from these same features.
    """
    levels = groups.cat.categories
    codes = torch.tensor(groups.cat.codes.to_numpy(np.int64), device=prepared.present.device)
    members = torch.nn.functional.one_hot(codes, len(levels)).T.double()
    tables = []
    for (omic, values), present in zip(prepared.omics.items(), prepared.present.T, strict=True):
        sizes, n = members @ present.double(), int(present.sum())
        compared = (sizes >= 2) & (n - sizes >= 2)
        if not compared.any():
            continue
        columns = _one_against_rest(values, members[compared] * present, present.double())
        columns["p_adjusted"] = adjust_p(columns["p"].ravel()).reshape(columns["p"].shape)
        best = np.argsort(-abs(columns["effect_size"]), axis=1, kind="stable")[:, :count]
        table = pd.DataFrame({name: np.take_along_axis(v, best, 1).ravel() for name, v in columns.items()})
        subtypes = compared.nonzero()[:, 0].cpu().numpy().repeat(best.shape[1])
        table["subtype"] = pd.Categorical.from_codes(subtypes, levels)
        tables.append(table.assign(omic=omic, feature=prepared.features[omic][best.ravel()]))
    if not tables:
        return pd.DataFrame(columns=MARKER_COLUMNS)
    table = pd.concat(tables)[MARKER_COLUMNS].sort_values(
        "effect_size", key=abs, ascending=False, kind="stable"
    )
    return table.sort_values("subtype", kind="stable", ignore_index=True)


def _one_against_rest(values: Tensor, members: Tensor, present: Tensor) -> dict[str, np.ndarray]:
    """(K, p) statistics of (n, p) values, which are 0 where not `present`, given (K, n) indicators."""
    n, inside = present.sum(), members.sum(1, keepdim=True)
    sums, squares = [], []
    weights = torch.cat([members, present[None]])
    for block in values.split(max(1, BLOCK_ELEMENTS // len(values)), dim=1):
        block = block.double()
        sums.append(weights @ block)
        squares.append(block.square().sum(0))
    sum_in, total = torch.cat(sums, dim=1).split([len(members), 1])
    mean_in, mean_out = sum_in / inside, (total - sum_in) / (n - inside)
    scatter = torch.cat(squares) - total**2 / n
    pairs = inside * (n - inside) / n
    # A feature that separates perfectly, such as a defining mutation, gets a large but finite effect.
    within = torch.maximum(scatter - pairs * (mean_in - mean_out) ** 2, 1e-4 * scatter)
    effect = ((mean_in - mean_out) / (within / (n - 2)).sqrt()).where(scatter > 1e-12 * total**2 / n, 0)
    p = 2 * special.stdtr(float(n) - 2, -(effect.abs() * pairs.sqrt()).cpu().numpy())
    columns = {"effect_size": effect, "mean_in": mean_in, "mean_out": mean_out}
    return {name: column.cpu().numpy() for name, column in columns.items()} | {"p": p}


def marker_profiles(prepared: Prepared, markers: pd.DataFrame, n_rows: int = 30) -> pd.DataFrame:
    """Z-scores of each subtype's strongest markers (rows, by omic and feature) in each patient."""
    per_subtype = max(1, n_rows // markers["subtype"].nunique())
    # A feature that marks two subtypes is shown for the one in which it is highest.
    markers = markers.sort_values("effect_size", ascending=False).drop_duplicates(["omic", "feature"])
    markers = markers.sort_index().groupby("subtype", observed=True).head(per_subtype)
    markers = markers.sort_values(["subtype", "effect_size"], ascending=[True, False])
    present = dict(zip(prepared.omics, prepared.present.T, strict=True))
    rows = {
        (omic, feature): prepared.omics[omic][:, prepared.features[omic].get_loc(feature)]
        .where(present[omic], torch.nan)
        .cpu()
        .numpy()
        for omic, feature in zip(markers["omic"], markers["feature"], strict=True)
    }
    values = pd.DataFrame(rows, index=prepared.patients)
    return ((values - values.mean()) / values.std()).T
