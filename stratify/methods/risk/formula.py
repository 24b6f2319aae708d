"""A linear risk model written out, so that a reader can recompute a patient's risk from the raw values."""

import json
import textwrap
from dataclasses import dataclass
from itertools import chain, combinations, islice
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stratify.data.clinical.covariates import CovariateEncoder
from stratify.data.prepare.kinds import UNLOGGED
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.data.prepare.recipe import OmicRecipe
from stratify.methods.risk.clinical import ClinicalCox
from stratify.nn.risk import BaselineHazard, StackedCox

MAX_PATTERNS = 4096  # every set of lacking omics, for up to 12 omics
LINE_WIDTH = 110


@dataclass
class Formula:
    """The whole model, as `tables` and as `text`. See "The formula" in docs/risk.md."""

    omics: pd.DataFrame  # by omic: transform and multiplier
    library: pd.DataFrame  # for counts: each feature's usual share of the reads
    features: pd.DataFrame  # those that count, the strongest first
    covariates: pd.DataFrame  # a row for each number that is made of a clinical column
    stand_ins: pd.DataFrame  # by the set of lacking omics: the weight of each other omic's `stand_in`
    baseline: pd.DataFrame  # survival at risk 1, by any stratum and by time
    tertiles: list[float]
    unit: str | None
    z_scored: list[str]  # the omics whose training values were z-scores, as those of joined cohorts are

    @classmethod
    def of(
        cls,
        preprocessor: Preprocessor,
        network: StackedCox,
        clinical: ClinicalCox | None,
        baseline: BaselineHazard,
        tertiles: list[float],
        unit: str | None,
    ) -> Self:
        recipes = preprocessor.recipes_
        complete = network.covariance.new_ones(1, network.n_omics, dtype=torch.bool)
        features, covariates = [], [] if clinical is None else [_covariate_terms(clinical, network)]
        for (omic, recipe), member, weights in zip(
            recipes.items(), network.members, network.feature_weights(complete), strict=True
        ):
            slopes = {
                "coefficient": _numpy(weights[0] * member.factor),
                "stand_in": _numpy(member.ridge.weight * member.factor) * (len(recipes) > 1),
            }
            table = _preparation(recipe).assign(centre=_numpy(member.centre), **slopes)
            features.append(table.assign(strength=_numpy(weights[0].abs() * member.deviation)))
            if preprocessor.encoder_ is not None and omic in preprocessor.effects_:
                # Regressing a column out of the features comes to a term of that column.
                centre, effects = preprocessor.effects_[omic]
                removed = {name: -effects @ values for name, values in slopes.items()}
                covariates.append(_coding(preprocessor.encoder_).assign(omic=omic, centre=centre, **removed))
        table = pd.concat(features).sort_values("strength", ascending=False, kind="stable")
        table = table[table[["coefficient", "stand_in"]].any(axis=1)].drop(columns="strength")
        used = [recipe for omic, recipe in recipes.items() if omic in set(table["omic"])]
        return cls(
            omics=pd.DataFrame(map(_transform, used), columns=["omic", "transform", "multiplier"]).set_index(
                "omic"
            ),
            library=_joined([_library(recipe) for recipe in used if recipe.kind_ == "counts"]),
            features=table.reset_index(drop=True),
            covariates=_joined(covariates, ["omic", "stand_in", "bend", "bend_centre"]),
            stand_ins=_stand_ins(network, list(recipes)) if table["stand_in"].any() else pd.DataFrame(),
            baseline=_baseline(baseline),
            tertiles=tertiles,
            unit=unit,
            z_scored=[recipe.name for recipe in used if _is_z_scored(recipe)],
        )

    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables that have rows, by file name."""
        names = ("omics", "library", "features", "covariates", "stand_ins")
        tables = {f"formula_{name}": getattr(self, name) for name in names}
        return {
            name: table
            for name, table in (tables | {"baseline_survival": self.baseline}).items()
            if len(table)
        }

    def text(self, max_features: int | None = None) -> str:
        """The formula and how to read it. Past `max_features` it points to the table."""
        notes = [
            textwrap.fill(note, LINE_WIDTH, subsequent_indent="  ", break_long_words=False)
            for note in self.notes()
        ]
        return "\n".join([self.equations(max_features), "", *notes, ""])

    def equations(self, max_features: int | None = None) -> str:
        shown = self.features[self.features["coefficient"] != 0]
        terms = [line for row in self.covariates.itertuples() for line in _covariate_lines(row)]
        transforms = {row.Index: row for row in self.omics.itertuples()}
        terms += [_feature_line(row, transforms[row.omic]) for row in shown.iloc[:max_features].itertuples()]
        if n_hidden := len(shown) - len(shown.iloc[:max_features]):
            terms.append(f"+ ...  # {n_hidden:,} more features")
        lines = ["log_risk = (", *(f"    {term}" for term in terms or ["0"]), ")"]
        return "\n".join([*lines, "risk = exp(log_risk)", "survival = baseline_survival(t) ** risk"])

    def notes(self) -> list[str]:
        """What a reader needs besides the equations."""
        stratum = " of the patient's stratum" if "stratum" in self.baseline else ""
        notes = [
            "Give the values as in the training tables. A missing one is replaced, after any logarithm, by the "
            "number on its line. clip(x, a, b) is x, but at least a and at most b.",
            f"baseline_survival(t) is the last row{stratum} in the table baseline_survival whose time"
            f"{f', in {self.unit},' if self.unit else ''} is at most t. Past the last row it is not known.",
            "Risk is the hazard relative to the average training patient. The low group is below {:.9g}, and "
            "the high group above {:.9g}.".format(*self.tertiles),
        ]
        if self.z_scored:
            notes.append(
                f"The training values of {', '.join(self.z_scored)} were z-scores. Give each feature mean 0 and "
                "standard deviation 1 in the patient's own cohort, after any logarithm."
            )
        if len(self.library):
            notes.append(
                "total(omic) is the patient's sum over the features in the table formula_library. If some are "
                "missing, divide it by 1 minus their shares."
            )
        if len(self.covariates) and (self.covariates["coding"] == "rank").any():
            notes.append(
                "rank() is the place, from 1, among any levels that it lists. Otherwise it is the number in a "
                "stage or grade: IIB is 2, G3 is 3, and low, intermediate and high are 1, 2 and 3."
            )
        if len(self.covariates) and (self.covariates["coding"] == "level").any():
            notes.append(
                "A comparison is 1 if true and 0 if false. A level that training did not have counts as missing."
            )
        if len(self.stand_ins) or len(self.omics) > 1:
            notes.append(
                "For a patient who lacks an omic, or over half of its values, leave out that omic's terms."
                + " To each other coefficient in the tables formula_features and formula_covariates, add its stand_in "
                "times the weight of its omic in the table formula_stand_ins." * bool(len(self.stand_ins))
            )
        return notes


def _numpy(values: Tensor) -> np.ndarray:
    return values.detach().double().cpu().numpy()


def _joined(tables: list[pd.DataFrame], optional: list[str] | None = None) -> pd.DataFrame:
    if not tables:
        return pd.DataFrame()
    table = pd.concat(tables, ignore_index=True)
    return table.assign(**{name: np.nan for name in optional or () if name not in table})


def _preparation(recipe: OmicRecipe) -> pd.DataFrame:
    lower, upper = (
        np.outer([-np.inf, np.inf], np.ones_like(recipe.median_)) if recipe.caps_ is None else recipe.caps_
    )
    steps = {"missing": recipe.median_, "lower": lower, "upper": upper}
    columns = {name: recipe.of_kept(values).astype(float) for name, values in steps.items()}
    return pd.DataFrame({"omic": recipe.name, "feature": recipe.kept_features, **columns})


def _is_z_scored(recipe: OmicRecipe) -> bool:
    # Gaps and caps move the moments a little.
    return bool(np.median(abs(recipe.mean_)) < 0.02 and abs(np.median(recipe.spread_) - 1) < 0.05)


def _transform(recipe: OmicRecipe) -> tuple[str, str, float]:
    if recipe.kind_ not in UNLOGGED:
        return recipe.name, "x", 1.0
    if recipe.kind_ == "counts":
        return (
            recipe.name,
            "log2(max(x, 0) * multiplier / total + 1)",
            recipe.unit_factor_ * recipe.library_size_,
        )
    return recipe.name, "log2(max(x, 0) * multiplier + 1)", recipe.unit_factor_


def _library(recipe: OmicRecipe) -> pd.DataFrame:
    return pd.DataFrame({"omic": recipe.name, "feature": recipe.features_, "share": recipe.library_shares_})


def _coding(encoder: CovariateEncoder) -> pd.DataFrame:
    """How each encoded column comes from a clinical one. `levels` lists those of training, as JSON."""
    rows: list[tuple[Any, ...]] = []
    for column, kind in encoder.types_.items():
        levels, fills = encoder.levels_.get(column), encoder.fill_[column]
        known = json.dumps(levels, ensure_ascii=False) if levels else None
        if kind == "categorical" and levels:
            rows += [
                (column, "level", level, known, fill) for level, fill in zip(levels[1:], fills, strict=True)
            ]
        else:
            rows.append((column, "rank" if kind == "ordered" or levels else "number", None, known, fills[0]))
    return pd.DataFrame(rows, columns=["column", "coding", "level", "levels", "missing"])


def _covariate_terms(clinical: ClinicalCox, network: StackedCox) -> pd.DataFrame:
    scale, bent = _numpy(clinical.scale), clinical.bent.tolist()
    linear, bends = np.split(_numpy(network.covariate_weights), [len(scale)])
    table = _coding(clinical.encoder).assign(centre=_numpy(clinical.centre), coefficient=linear / scale)
    return table.assign(
        bend=pd.Series(bends / _numpy(clinical.bend_scale) / scale[bent], bent, dtype=float),
        bend_centre=pd.Series(_numpy(clinical.bend_centre) * scale[bent], bent, dtype=float),
    )


def _stand_ins(network: StackedCox, omics: list[str]) -> pd.DataFrame:
    subsets = chain.from_iterable(combinations(omics, size) for size in range(1, len(omics)))
    lacking = list(islice(subsets, MAX_PATTERNS))
    present = network.covariance.new_tensor(
        [[omic not in absent for omic in omics] for absent in lacking]
    ).bool()
    weights = network.head.weight[: len(omics)]
    further = (network.imputation(present) @ weights - weights).masked_fill(~present, torch.nan)
    return pd.DataFrame(
        _numpy(further), pd.Index([", ".join(names) for names in lacking], name="lacking"), omics
    )


def _baseline(baseline: BaselineHazard) -> pd.DataFrame:
    """A row for time 0, each event time and the end of follow-up."""

    def steps(part: BaselineHazard) -> pd.DataFrame:
        times = torch.cat([part.times.new_zeros(1), part.times, part.horizon[None]]).unique()
        return pd.DataFrame({"time": _numpy(times), "survival": _numpy(part(times.new_zeros(1), times)[0])})

    if not (strata := baseline.by_stratum):
        return steps(baseline)
    table = pd.concat({name: steps(part) for name, part in strata.items()}, names=["stratum", None])
    return table.reset_index("stratum").reset_index(drop=True)


def _quoted(name: object) -> str:
    return json.dumps(str(name), ensure_ascii=False)


def _term(coefficient: float, value: str, centre: float, missing: float) -> str:
    return f"{_signed(coefficient)} * ({value} {_signed(-centre)})  # missing: {missing:.9g}"


def _signed(number: float) -> str:
    return f"{'-' if number < 0 else '+'} {abs(number):.9g}"


def _symbol(omic: str) -> str:
    return omic if omic.isidentifier() else f"omics[{_quoted(omic)}]"


def _feature_line(row: Any, omic: Any) -> str:
    value = f"{_symbol(row.omic)}[{_quoted(row.feature)}]"
    if omic.transform != "x":
        times = f" * {omic.multiplier:.12g}" * (omic.multiplier != 1)
        total = f" / total({_symbol(row.omic)})" * ("total" in omic.transform)
        value = f"log2(max({value}, 0){times}{total} + 1)"
    if np.isfinite([row.lower, row.upper]).any():
        value = f"clip({value}, {row.lower:.9g}, {row.upper:.9g})"
    return _term(row.coefficient, value, row.centre, row.missing)


def _covariate_lines(row: Any) -> list[str]:
    value = f"clinical[{_quoted(row.column)}]"
    if row.coding == "level":
        value = f"({value} == {_quoted(row.level)})"
    elif row.coding == "rank":
        value = f"rank({value}{f', {row.levels}' if pd.notna(row.levels) else ''})"
    lines = [_term(row.coefficient, value, row.centre, row.missing)]
    if pd.notna(row.omic):
        lines[0] += f"; a term of {_symbol(row.omic)}"
    if pd.notna(row.bend):
        lines.append(_term(row.bend, f"abs({value} {_signed(-row.centre)})", row.bend_centre, row.missing))
    return lines
