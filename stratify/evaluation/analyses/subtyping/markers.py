"""How every feature differs between each subtype and the other patients, and those that differ most."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch
from scipy import special
from torch import Tensor

from stratify.data.genes import symbols
from stratify.data.prepare.prepared import Prepared
from stratify.evaluation.analyses.subtyping.study import DRIVERS, SubtypeStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Blocks, Folded, Table
from stratify.evaluation.statistics.association import adjust_p
from stratify.functional.blocks import Columns

MARKERS_SHOWN = 3  # in each direction
# Of an omic with more features than any set of genes, such as a methylation array, only both ends are listed.
MAX_FEATURES, LISTED_ENDS = 100_000, 25_000


@dataclass
class Markers(Analysis[SubtypeStudy]):
    section = DRIVERS

    differential: pd.DataFrame  # a row for each subtype and feature
    table: pd.DataFrame  # its strongest rows, up and down

    @classmethod
    def run(cls, study: SubtypeStudy) -> Self | None:
        if not study.options.markers or not study.has_groups:
            return None
        ends = max(LISTED_ENDS, study.options.markers)
        differential = differential_features(study.prepared, study.labels, ends)
        if differential.empty or (table := top_markers(differential, study.options.markers)).empty:
            return None
        study.notes += [
            f"All {len(names):,} features of {omic} were tested, and differential.tsv lists the {ends:,} highest and "
            f"the {ends:,} lowest in each subtype. To list them all, set evidence.markers={len(names)}."
            for omic, names in study.prepared.features.items()
            if _is_abridged(len(names), ends)
        ]
        return cls(differential, table)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"markers": self.table, "differential": self.differential}

    def blocks(self) -> Blocks:
        shown = self.table.groupby(["subtype", "direction"], observed=True).head(MARKERS_SHOWN)
        shown = shown.drop(columns=["gene", "t"], errors="ignore")
        caption = (
            "The effect size is Cohen's d against all other patients. The p-values of markers, gene sets and "
            "alterations are descriptive only, because the subtypes were made from the same data."
        )
        return [Folded("Each subtype's top markers", [Table(shown, caption, len(shown))])]

    def methods(self, cited: str) -> str:
        return "Markers were ranked by Cohen's d of each subtype against the rest."


def differential_features(prepared: Prepared, groups: pd.Series, ends: int = LISTED_ENDS) -> pd.DataFrame:
    """Each subtype against the other patients in every feature, from highest to lowest within an omic.

    The p-values (Student's t, adjusted over all of the omic's tests) are descriptive: the subtypes came
    from these same features. Of a very wide omic, only so many features at both `ends` are kept.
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
        order, features = np.argsort(-columns["t"], axis=1, kind="stable"), prepared.features[omic]
        if _is_abridged(len(features), ends):
            order = np.hstack([order[:, :ends], order[:, -ends:]])
        subtypes = compared.nonzero()[:, 0].cpu().numpy().repeat(order.shape[1])
        names = {
            "subtype": pd.Categorical.from_codes(subtypes, levels),
            "omic": omic,
            "feature": features[order.ravel()],
            "gene": symbols(features).to_numpy()[order.ravel()],
        }
        tables.append(
            pd.DataFrame(
                names | {name: np.take_along_axis(v, order, 1).ravel() for name, v in columns.items()}
            )
        )
    return (
        pd.concat(tables).sort_values("subtype", kind="stable", ignore_index=True)
        if tables
        else pd.DataFrame()
    )


def top_markers(differential: pd.DataFrame, count: int) -> pd.DataFrame:
    """For each subtype and omic, the `count` features that are most up and the `count` most down."""
    by_omic, effect = differential.groupby(["subtype", "omic"], observed=True), differential["effect_size"]
    up = (by_omic.cumcount() < count) & (effect > 0)
    down = (by_omic.cumcount(ascending=False) < count) & (effect < 0)
    table = differential[up | down].sort_values("effect_size", key=abs, ascending=False, kind="stable")
    table.insert(4, "direction", np.where(table["effect_size"] > 0, "up", "down"))
    return table.sort_values(["subtype", "direction"], ascending=[True, False], ignore_index=True)


def _is_abridged(n_features: int, ends: int) -> bool:
    return n_features > max(MAX_FEATURES, 2 * ends)


def _one_against_rest(values: Tensor, members: Tensor, present: Tensor) -> dict[str, np.ndarray]:
    """(K, p) statistics of (n, p) values, which are 0 where not `present`, given (K, n) indicators."""
    n, inside = present.sum(), members.sum(1, keepdim=True)
    weights, precise = (
        torch.cat([members, present[None]]),
        Columns(values).map(lambda block, _: block.double()),
    )
    sums = precise.join(lambda block, _: torch.cat([weights @ block, block.square().sum(0, keepdim=True)]))
    sum_in, total, squares = sums.split([len(members), 1, 1])
    mean_in, mean_out = sum_in / inside, (total - sum_in) / (n - inside)
    total_squares = squares - total**2 / n
    effective_size = inside * (n - inside) / n
    # A feature that separates perfectly, such as a defining mutation, gets a large but finite effect.
    within_squares = torch.maximum(
        total_squares - effective_size * (mean_in - mean_out) ** 2, 1e-4 * total_squares
    )
    effect = ((mean_in - mean_out) / (within_squares / (n - 2)).sqrt()).where(
        total_squares > 1e-12 * total**2 / n, 0
    )
    t = effect * effective_size.sqrt()
    p = 2 * special.stdtr(float(n) - 2, -t.abs().cpu().numpy())
    columns = {"effect_size": effect, "mean_in": mean_in, "mean_out": mean_out, "t": t}
    return {name: column.float().cpu().numpy() for name, column in columns.items()} | {"p": p}
