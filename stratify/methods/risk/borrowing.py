"""What other cohorts have learned, as scores of this cohort's features."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stratify.data import oncolnc
from stratify.data.fingerprints import from_tcga
from stratify.data.prepare.features import match_features
from stratify.data.prepare.omic_names import match_omics
from stratify.data.prepare.prepared import Prepared
from stratify.data.wording import count, examples
from stratify.errors import InputError
from stratify.methods.risk.cox_members import spread
from stratify.methods.risk.cox_stack import Borrowed
from stratify.methods.risk.prior import TCGA, Prior, refuse_patients, refuse_seen_patients
from stratify.methods.risk.risk_model import RiskModel
from stratify.persistence.folder import load

# Log hazard ratios per standard deviation of a score.
LARGEST_START, LEAST_SD, TCGA_SPREAD = 0.3, 0.05, 0.4
TCGA_GENE_EFFECT = 0.1  # per unit of a gene's Wald statistic
HALF_CREDIBLE_Z, LEAST_TRUST = 3.0, 0.02
COHERENCE_RANGE = (0.5, 0.85)  # shares of the expected variance at which trust is none, and full
_PROBES_PER_BLOCK = 512


def read_priors(given: Any, cancer: str | None, prepared: Prepared, notes: list[str]) -> list[Prior]:
    """The priors that `CoxRisk` was given. None may have seen a patient of the cohort."""
    items, priors, cohort = as_list(given), list[Prior](), prepared.cohort
    if cancer is not None and not any(map(is_tcga, items)):
        raise InputError(
            f"cancer={cancer} chooses among TCGA's statistics. Add priors=[tcga], or leave it out."
        )
    for number, item in enumerate(items, start=1):
        if not is_tcga(item):
            name = f"prior {number}"
            is_read = isinstance(item, Prior)  # as in a model that was loaded
            priors.append(replace(item, name=name) if is_read else _of_model(name, item, prepared, notes))
        elif not any(prior.is_published for prior in priors):
            refuse_patients(TCGA, cohort.patients[from_tcga(cohort.patients)])  # before any download
            priors += _published(cancer)
    refuse_seen_patients(priors, cohort)
    return priors


def as_list(priors: Any) -> list[Any]:
    return [] if priors is None else list(priors) if isinstance(priors, list | tuple) else [priors]


def is_tcga(prior: Any) -> bool:
    return isinstance(prior, str) and prior.casefold() == TCGA


def borrow(
    priors: Sequence[Prior],
    prepared: Prepared,
    scaled: list[Tensor],
    deviations: list[Tensor],
    notes: list[str],
) -> Borrowed:
    """Apply the priors to the (n, p) scaled omics, whose features have these (p,) deviations.

    Few events cannot tell whether a score helps, so its weight starts from what is known without them.
    """
    n, widths = len(prepared.patients), [len(deviation) for deviation in deviations]
    weights = scaled[0].new_zeros(len(priors), sum(widths), dtype=torch.float64)
    scores, (size, trust) = weights.new_zeros(n, len(priors)), weights.new_zeros(2, len(priors))
    for row, prior in enumerate(priors):
        effects, here, there = _shared_effects(prior, prepared, notes), [], []
        omics = zip(prepared.omics, scaled, deviations, prepared.present.T, strict=True)
        for (table, x, deviation, has), own in zip(omics, weights[row].split(widths), strict=True):
            if table in effects:
                omic, values = effects[table]
                own.copy_((own.new_tensor(values) / deviation).where(deviation > 0, 0))
                scores[:, row] += (score := x @ own.to(x))
                here.append((spread(score, has), np.linalg.norm(values)))
                there.append((prior.spreads.get(omic, np.nan), np.linalg.norm(prior.effects[omic])))
        size[row], trust[row] = _size_and_trust(np.array(here), np.array(there), prior.credibility)
    deviation = scores.square().mean(0).sqrt()
    unit = deviation.reciprocal().where(deviation > 1e-12, 0)
    # Priors overlap, so that their weights grow more slowly than their number.
    share = trust / trust.sum().clamp_min(1).sqrt()
    mean, sd = share * size.clamp_max(LARGEST_START), (share * size / 3).clamp_min(LEAST_SD)
    return Borrowed(weights * unit[:, None], scores * unit, mean, sd)


def _size_and_trust(here: np.ndarray, there: np.ndarray, credibility: float) -> tuple[float, float]:
    """A score's spread, and how far to believe it, from each omic's spread and length of effects, (V, 2).

    Genes that vary together give a score more variance than their effects alone would. If that excess is gone
    in this cohort, the genes mean something else here. A third of it, on a log scale, is expected to go.
    """
    (size, length), (size_there, length_there) = (
        np.linalg.norm(each, axis=0) + 1e-12 for each in (here, there)
    )
    kept = (size / length) ** 2 / (size_there / length_there) ** (4 / 3)
    trust = credibility * np.interp(np.fmin(kept, 1), COHERENCE_RANGE, (0, 1))
    return float(np.fmin(size, size_there)), max(float(trust), LEAST_TRUST)


def _published(cancer: str | None) -> list[Prior]:
    """A score of all cancers, each counting equally, and one of the named cancer alone."""
    cancers, own = oncolnc.file_hashes().index, str(cancer).upper().removeprefix("TCGA-")
    if cancer is not None and own not in cancers:
        raise InputError(f"There are no statistics for cancer={cancer}. Choose from {', '.join(cancers)}.")
    statistics = oncolnc.gene_statistics().astype(float)
    statistics = (statistics / statistics.std()).fillna(0)
    scores = {f"{TCGA}, all cancers": statistics.sum(axis=1) / len(cancers) ** 0.5}
    if cancer is not None:
        scores[f"{TCGA}, {own}"] = statistics[own]
    return [
        Prior(
            name, {"mrna": TCGA_GENE_EFFECT * z}, [], {"mrna": TCGA_SPREAD}, 1.0, np.zeros(0, np.int64), True
        )
        for name, z in scores.items()
    ]


def _of_model(name: str, given: Any, prepared: Prepared, notes: list[str]) -> Prior:
    model = load(given) if isinstance(given, str | PathLike) else given
    if not isinstance(model, RiskModel) or not hasattr(model, "baseline_"):
        kind = f"{'an unfitted' if isinstance(model, RiskModel) else 'a'} {type(model).__name__}"
        raise InputError(f"{name} is {kind}. Give a fitted risk model, the folder of a saved one, or 'tcga'.")
    if not model.knows_ids_:
        notes.append(
            f"{name} was saved by an earlier stratify, and recognises its patients only by their ids together "
            "with the same follow-up. Make sure that it has seen none of these."
        )
    table, recipes = model.feature_effects(), model.preprocessor_.recipes_
    effects = (
        _linearised(model, prepared)
        if table is None
        else {omic: table[table["omic"] == omic].set_index("feature")["log_hazard_ratio"] for omic in recipes}
    )
    z, own = max(HALF_CREDIBLE_Z if model.signal_z_ is None else model.signal_z_, 0), model.priors_
    return Prior(
        name=name,
        effects=effects,
        binary=[omic for omic, recipe in recipes.items() if recipe.kind_ == "binary"],
        spreads=dict(model.omic_spreads_),
        credibility=z**4 / (z**4 + HALF_CREDIBLE_Z**4),
        fingerprints=np.unique(np.concatenate([model.fingerprints_, *(prior.fingerprints for prior in own)])),
        saw_tcga=any(prior.saw_tcga for prior in own),
    )


@torch.no_grad()
def _linearised(model: RiskModel, template: Prepared) -> dict[str, pd.Series]:
    """For a model that does not state its effects: how each feature moves the average patient's log risk."""
    if model.covariate_names:
        raise InputError(
            f"As a prior, a {type(model).__name__} with covariates must implement feature_effects()."
        )
    preprocessor, like = model.preprocessor_, model.baseline_.times.float()
    recipes, features, effects = preprocessor.recipes_, preprocessor.features, []
    mean = like.new_tensor(np.concatenate([recipe.of_kept(recipe.mean_) for recipe in recipes.values()]))
    step = like.new_tensor(np.concatenate([recipe.of_kept(recipe.spread_) for recipe in recipes.values()]))
    widths, positions = (
        [len(names) for names in features.values()],
        torch.arange(len(mean), device=like.device),
    )
    for columns in positions.split(_PROBES_PER_BLOCK):
        steps = (columns[:, None] == positions) * step
        values = torch.cat([mean + steps, mean - steps])
        probes = replace(
            template,
            patients=pd.RangeIndex(len(values)),
            omics=dict(zip(features, values.split(widths, 1), strict=True)),
            present=values.new_ones(len(values), len(widths), dtype=torch.bool),
            features=features,
            kinds={omic: recipe.kind_ for omic, recipe in recipes.items()},
            preprocessor=preprocessor,
        )
        above, below = torch.as_tensor(model.log_risk(probes), device=like.device).view(2, -1)
        effects.append((above - below) / 2)
    parts = torch.cat(effects).double().cpu().split(widths)
    return {omic: pd.Series(part.numpy(), features[omic]) for omic, part in zip(features, parts, strict=True)}


def _shared_effects(prior: Prior, prepared: Prepared, notes: list[str]) -> dict[str, tuple[str, np.ndarray]]:
    """For each of the cohort's omics that the prior applies to: its name there, and the (p,) effects."""
    try:
        tables = match_omics(
            prepared.cohort, {omic: own.index for omic, own in prior.effects.items()}, (), []
        )
    except InputError:
        tables = {}
    shared = {}
    for omic, table in tables.items():
        effects, features = prior.effects[omic], prepared.features[table]
        columns, targets = match_features(features, effects.index)
        if len(columns) and (omic in prior.binary) == (prepared.kinds[table] == "binary"):
            # Several probes of one gene share its effect.
            shares = effects.to_numpy()[targets] / np.bincount(targets)[targets]
            shared[table] = omic, np.bincount(columns, shares, len(features))
            if n_used := int(np.count_nonzero(effects)):
                found = f"{np.count_nonzero(effects.iloc[np.unique(targets)]):,} of its {count(n_used, 'feature')}"
                notes.append(f"{prior.name}: applied to {table}, which has {found}.")
    if not shared:
        theirs = "; ".join(f"{omic} ({examples(own.index[:2])})" for omic, own in prior.effects.items())
        ours = "; ".join(f"{omic} ({examples(names[:2])})" for omic, names in prepared.features.items())
        raise InputError(
            f"{prior.name} shares no feature with the cohort: it has {theirs}, and the cohort {ours}. Name each "
            "table after its omic and each feature by its gene, or leave out that prior."
        )
    return shared
