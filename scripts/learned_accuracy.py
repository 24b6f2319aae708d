"""The accuracy figures of docs/learned-fusion.md, with the cohorts in $STRATIFY_SHARED.

python scripts/learned_accuracy.py labels | interactions | private | nuisance | survival | shuffled
"""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from cohorts import CLASSIFIED, LABELLED, known_k, labels_of, read
from lifelines.utils import concordance_index
from sklearn.metrics import adjusted_rand_score
from torch import nn

from stratify.data.clinical.groups import as_groups
from stratify.data.clinical.survival import survival_of
from stratify.data.cohort import Cohort
from stratify.data.interactions import make_interaction_cohort
from stratify.data.private_factors import make_private_factor_cohort
from stratify.evaluation.benchmark.scores import half_splits
from stratify.evaluation.options import EvidenceOptions
from stratify.evaluation.statistics.survival import logrank, with_groups
from stratify.evaluation.summary import Scorer, score_labels
from stratify.methods.classifier import SubtypeClassifier
from stratify.methods.learned.learned_fusion import LearnedFusion
from stratify.methods.risk.cox_risk import CoxRisk
from stratify.methods.subtyping.icluf import ICluF
from stratify.methods.subtyping.stratifier import Stratifier
from stratify.methods.subtyping.subtyper import Subtyper

WITH_SURVIVAL = ("acc", "meso", "uvm", "laml", "sarc", "kidney")
Rows = Iterator[dict[str, Any]]


def mlp(seed: int) -> nn.Module:
    torch.manual_seed(seed)
    return nn.Sequential(nn.LazyLinear(64), nn.ReLU(), nn.Linear(64, 16))


def labels(seed: int) -> Rows:
    """With half of each class of 10 or more labelled, the ARI of the other half."""
    for name in CLASSIFIED:
        known = labels_of(cohort := read(name))
        known = known[known.map(known.value_counts()) >= 10]
        shown = known.groupby(known).sample(frac=0.5, random_state=seed)
        cohort, hidden = cohort.with_clinical(shown.to_frame()), known.drop(shown.index)
        models = {
            "unsupervised": LearnedFusion(known.nunique()),
            "learning rate 0": LearnedFusion(objective="labels", learning_rate=0, max_epochs=1),
            "labels": LearnedFusion(objective="labels"),
            "MLP": LearnedFusion(objective="labels", encoder=mlp(seed)),
        }
        calls = {
            key: model.set_params(random_state=seed).fit_predict(cohort) for key, model in models.items()
        }
        calls["classifier"] = SubtypeClassifier().fit(cohort).predict(cohort)
        scores = {key: adjusted_rand_score(hidden, found[hidden.index]) for key, found in calls.items()}
        yield {"cohort": name, **scores, "gain from steps": scores["labels"] - scores["learning rate 0"]}


def interactions(seed: int) -> Rows:
    """Labels and a risk that no linear model finds: 600 patients to fit, and 600 to score."""
    cohort = make_interaction_cohort(1200, seed=seed)
    train, test = cohort.select(cohort.patients[:600]), cohort.select(cohort.patients[600:])
    outcome = survival_of(test).to_frame()

    def scores(name: str, calls: pd.Series, risks: pd.Series) -> dict[str, Any]:
        c_index = concordance_index(outcome["time"], -risks[outcome.index], outcome["event"])
        return {"cohort": name, "ARI": adjusted_rand_score(labels_of(test), calls), "C-index": c_index}

    for name, options in {"MLP": {}, "MLP, learning rate 0": {"learning_rate": 0, "max_epochs": 1}}.items():
        model = LearnedFusion(2, encoder=mlp(seed), random_state=seed).set_params(**options)
        calls = model.set_params(objective="labels").fit(train).predict(test)
        yield scores(name, calls, model.set_params(objective="survival").fit(train).predict_risk(test))
    yield scores(
        "classifier, cox", SubtypeClassifier().fit(train).predict(test), CoxRisk().fit(train).predict(test)
    )


def aris(cohort: Cohort, models: dict[str, Subtyper]) -> dict[str, float]:
    scorer = Scorer(cohort)
    return {name: scorer(model.fit_predict(cohort), survival=False)["ari"] for name, model in models.items()}


def private(seed: int) -> Rows:
    """ARI on a generated cohort of a random size, with private factors of a random number and strength."""
    rng = np.random.default_rng(seed)
    k = int(rng.integers(3, 6))
    cohort = make_private_factor_cohort(
        int(rng.integers(150, 601)),
        k,
        n_features=rng.choice([100, 200, 500, 1000, 2000], rng.integers(2, 4)).tolist(),
        separation=rng.uniform(1, 2),
        n_factors=int(rng.integers(2, 21)),
        strength=rng.uniform(2, 10),
        seed=seed,
    )
    models = {
        "icluf": ICluF(k),
        "auto": Stratifier(k),
        "learned": LearnedFusion(k),
        "no screen": LearnedFusion(k, screen=False),
    }
    yield {"cohort": f"generated {seed}", **aris(cohort, models)}


def nuisance(seed: int) -> Rows:
    """Add pure noise, and a real omic with its patients shuffled."""
    rng = np.random.default_rng(seed)
    for name in LABELLED:
        cohort = read(name)
        real = next(iter(cohort.omics.values()))
        added = {
            "noise": pd.DataFrame(rng.normal(size=(len(real), 500)), real.index).add_prefix("noise"),
            "shuffled": real.set_axis(rng.permutation(real.index)),
        }
        k = known_k(cohort)
        learned = LearnedFusion(k, random_state=seed)
        models = {
            "icluf": ICluF(k, random_state=seed),
            "auto": Stratifier(k, random_state=seed),
            "learned": learned,
        }
        scores = aris(Cohort(cohort.omics | added, cohort.clinical), models)
        assert learned.omic_weights_ is not None
        yield {"cohort": name, "weight of both": learned.omic_weights_[list(added)].sum(), **scores}


def survival(seed: int) -> Rows:
    """The log-rank chi-squared of the subtypes predicted for one half of the patients, from the other half."""
    for name in WITH_SURVIVAL:
        cohort = read(name)
        is_train = half_splits(cohort, 1, seed)[0]
        train, test = (cohort.select(is_train.index[rows]) for rows in (is_train, ~is_train))
        survival, row = survival_of(test), {}
        for k in (2, 3, 4):
            for method, model in {
                "icluf": ICluF(k),
                "learned": LearnedFusion(k, objective="survival"),
            }.items():
                groups = as_groups(model.set_params(random_state=seed).fit(train).predict(test))
                row[f"{method} K={k}"] = logrank(with_groups(survival, groups), EvidenceOptions()).statistic
        yield {"cohort": name, **row}


def shuffled(seed: int) -> Rows:
    """The reported p-value and C-index on acc with its survival shuffled."""
    cohort = read("acc")
    assert cohort.clinical is not None
    cohort = cohort.with_clinical(cohort.clinical.sample(frac=1, random_state=seed).set_axis(cohort.patients))
    model = LearnedFusion(3, objective="survival", random_state=seed).fit(cohort)
    scores = score_labels(cohort, model.labels_, model=model)
    in_sample = score_labels(cohort, model.labels_)["logrank_p"]
    yield {
        "cohort": "acc",
        "p < 0.05": scores["logrank_p"] < 0.05,
        "p < 0.2": scores["logrank_p"] < 0.2,
        "c_index": scores["c_index"],
        "p < 0.05 without cross-fitting": in_sample < 0.05,
    }


def main() -> None:
    parts = {
        part.__name__: (part, repeats)
        for part, repeats in [
            (labels, 1),
            (interactions, 5),
            (private, 15),
            (nuisance, 1),
            (survival, 6),
            (shuffled, 40),
        ]
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--repeats", type=int)
    arguments = parser.parse_args()
    part, repeats = parts[arguments.part]
    rows = [row for seed in range(arguments.repeats or repeats) for row in part(seed)]
    table = pd.DataFrame(rows).groupby("cohort", sort=False).mean()
    print(pd.concat([table, table.agg(["mean", "sem"])]).round(3).to_string())


if __name__ == "__main__":
    main()
