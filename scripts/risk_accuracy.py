"""The accuracy figures of docs/methods/risk-models.md and docs/borrowing.md, on the cohorts in $STRATIFY_SHARED.

python scripts/risk_accuracy.py [reference | further | others | amlsg | panel | priors | tcga | shuffles]
"""

import argparse
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from cohorts import shared_folder
from sklearn.model_selection import StratifiedShuffleSplit

import stratify
from stratify.data.clinical.covariates import usual_covariates
from stratify.data.clinical.survival import survival_of
from stratify.data.cohort import Cohort
from stratify.evaluation.benchmark.scores import half_splits
from stratify.evaluation.options import EvidenceOptions
from stratify.evaluation.risk import evaluate_risk
from stratify.functional.concordance import concordance_index

PAPER_COHORTS = ("acc", "meso", "uvm", "laml", "sarc")
OTHER_COHORTS = ("kidney", "gbm", "brca_jive", "esca", "cll")
BENCHMARK = [
    "aml_ncri",
    "breast_gse3143",
    "colon_gse17538",
    "dlbcl_chop",
    "dlbcl_rchop",
    "glioma_freije",
    "mds_ipssm",
    "metabric",
    "ovary_gse51088",
    "stomach_acrg",
    "tcga_blca",
    "tcga_brca",
    "tcga_kirc",
    "tcga_luad",
    "tcga_ov",
    "tcga_skcm",
    "tcga_stad",
]
WITH_MRNA = [f"tcga_{name}" for name in ("blca", "brca", "gbmlgg", "kirc", "kirp", "luad", "skcm", "stad")]
CANCERS = {
    "breast_gse3143": "BRCA",
    "colon_gse17538": "COAD",
    "metabric": "BRCA",
    "ovary_gse51088": "OV",
    "stomach_acrg": "STAD",
}
N_SPLITS, N_SHUFFLES = 10, 100

Scores = Iterator[
    tuple[str, dict[str, float]]
]  # for each split: the cohort, and C-indices with the baseline first


def splits(shared: Path, part: str) -> Iterator[tuple[str, Cohort, Cohort]]:
    """Each split's name in the table, its training patients and its test patients."""
    for name in {"others": OTHER_COHORTS, "amlsg": ("amlsg",)}.get(part, PAPER_COHORTS):
        cohort = stratify.read_cohort(shared / "cohorts" / name)
        assert cohort.clinical is not None
        if part == "amlsg":
            is_train = ~pd.get_dummies(cohort.clinical["trial"])
        elif part == "others":
            is_train = half_splits(cohort, 5, seed=1)
        else:
            table = pd.read_csv(shared / "reference" / f"{name}_splits.tsv", sep="\t", index_col=0)
            is_train = (table.iloc[:, :5] if part == "reference" else table.iloc[:, 5:]) == "train"
        for split, rows in is_train.items():
            halves = cohort.select(rows.index[rows]), cohort.select(rows.index[~rows])
            yield split if part == "amlsg" else name, *halves


def c_index(risk: np.ndarray, cohort: Cohort) -> float:
    survival = survival_of(cohort)
    columns = torch.tensor(risk), survival.time, survival.event
    return float(concordance_index(*(column[survival.usable] for column in columns)))


def coxnet(model: stratify.CoxRisk, train: Cohort, test: Cohort) -> np.ndarray:
    """scikit-survival's Coxnet on the same prepared omics and covariates, standardised; 5-fold penalty."""
    from sklearn.model_selection import GridSearchCV, KFold
    from sklearn.preprocessing import StandardScaler
    from sksurv.linear_model import CoxnetSurvivalAnalysis
    from sksurv.util import Surv

    def matrix(cohort: Cohort) -> np.ndarray:
        prepared = model.prepare(cohort)
        omics = [
            x.masked_fill(~has[:, None], torch.nan)
            for x, has in zip(prepared.omics.values(), prepared.present.T, strict=True)
        ]
        return np.column_stack([*omics, model.clinical_model_.encoder.transform(cohort.clinical)])

    scaler = StandardScaler().fit(matrix(train))
    x, new = (np.nan_to_num(scaler.transform(matrix(cohort))) for cohort in (train, test))
    outcome = survival_of(train).to_frame()
    x, y = x[train.patients.isin(outcome.index)], Surv.from_dataframe("event", "time", outcome)
    penalties = CoxnetSurvivalAnalysis(n_alphas=40, alpha_min_ratio=0.01).fit(x, y).alphas_
    search = GridSearchCV(
        CoxnetSurvivalAnalysis(),
        {"alphas": [[a] for a in penalties]},
        cv=KFold(5, shuffle=True, random_state=0),
    )
    with warnings.catch_warnings(action="ignore"):  # the largest penalties leave no feature
        return search.fit(x, y).predict(new)


def risks(train: Cohort, test: Cohort, methods: list[str], seed: int) -> Iterator[tuple[str, np.ndarray]]:
    if "scfa" in methods:
        for protocol in ("separate", "merged"):
            scfa = stratify.SCFARisk(protocol=protocol, random_state=seed)
            yield f"SCFARisk, {protocol}", scfa.fit(train).predict(test).to_numpy()
    if "cox" in methods:
        yield "CoxRisk, omics", stratify.CoxRisk(random_state=seed).fit(train).predict(test).to_numpy()
        model = stratify.CoxRisk(covariates=usual_covariates(train.clinical), random_state=seed).fit(train)
        yield "CoxRisk, omics and clinical", model.predict(test).to_numpy()
        yield "Cox, clinical", model.clinical_model_(test.clinical).cpu().numpy()
        if "coxnet" in methods:
            yield "Coxnet, omics and clinical", coxnet(model, train, test)


def followed(shared: Path, name: str, omics: list[str] | None = None) -> Cohort:
    cohort = stratify.read_cohort(shared / "benchmark" / name, omics=omics)
    return cohort.select(survival_of(cohort).to_frame().index)


def random_splits(cohort: Cohort, n_splits: int, seed: int, **size: float) -> Iterator[tuple[Cohort, Cohort]]:
    event = survival_of(cohort).event.numpy()
    for train, test in StratifiedShuffleSplit(n_splits, random_state=seed, **size).split(event, event):
        yield cohort[train], cohort[test]


def shuffled(cohort: Cohort, seed: int) -> Cohort:
    """The same omics, with each patient's clinical row given to another."""
    assert cohort.clinical is not None
    return cohort.with_clinical(cohort.clinical.sample(frac=1, random_state=seed).set_axis(cohort.patients))


def panel_scores(shared: Path, seed: int) -> Scores:
    for name in BENCHMARK:
        for train, test in random_splits(followed(shared, name), 3, seed, test_size=0.5):
            model = stratify.CoxRisk(panel=20).fit(train)
            by_size = model.log_risk_by_panel_size(model.prepare(test))
            scores = {"all features": c_index(by_size[max(by_size)].cpu().numpy(), test)}
            for size in (5, 10, 20, 50, 100):  # a size is absent if fewer features give the whole model
                scores[f"panel={size}"] = c_index(
                    by_size.get(size, by_size[max(by_size)]).cpu().numpy(), test
                )
            yield name, scores


def prior_scores(shared: Path, seed: int) -> Scores:
    cohorts = {name: followed(shared, name, ["mrna"]) for name in WITH_MRNA}
    for number, (name, cohort) in enumerate(cohorts.items()):
        others = {other: each for other, each in cohorts.items() if other != name}
        noise = {other: shuffled(each, seed + number) for other, each in others.items()}
        real, noise = (
            stratify.CoxRisk(strata="cohort").fit(stratify.concat(each)) for each in (others, noise)
        )
        (prior,) = stratify.CoxRisk(priors=[real]).fit(cohort).priors_
        genes = np.random.default_rng(seed + number).permutation(prior.effects["mrna"].index)
        mixed_up = replace(prior, effects={"mrna": prior.effects["mrna"].set_axis(genes)})
        priors = {
            "none": [],
            "the other seven": [real],
            "shuffled survival": [noise],
            "shuffled genes": [mixed_up],
        }
        for train, test in random_splits(cohort, N_SPLITS, seed, train_size=60):
            yield name, {key: stratify.CoxRisk(priors=p).fit(train).score(test) for key, p in priors.items()}


def tcga_scores(shared: Path, seed: int) -> Scores:
    for name, cancer in CANCERS.items():
        options: dict[str, dict[str, Any]] = {
            "none": {},
            "tcga": {"priors": ["tcga"]},
            "tcga, cancer": {"priors": ["tcga"], "cancer": cancer},
        }
        for train, test in random_splits(followed(shared, name, ["mrna"]), N_SPLITS, seed, train_size=40):
            yield (
                name,
                {key: stratify.CoxRisk(**each).fit(train).score(test) for key, each in options.items()},
            )


def gains(scores: Scores) -> pd.DataFrame:
    """The mean C-index, and its gain over the baseline with standard errors from the cohorts and the splits."""
    names, rows = zip(*scores, strict=True)
    table = pd.DataFrame(rows, names)
    gain = table.sub(table.iloc[:, 0], axis=0).groupby(level=0)
    summary = {
        "mean": table.mean(),
        "gain": gain.mean().mean(),
        "se, cohorts": gain.mean().sem(),
        "se, splits": (gain.sem() ** 2).sum() ** 0.5 / gain.ngroups,
    }
    return pd.concat([table.groupby(level=0).mean(), pd.DataFrame(summary).T])


def coverage(shared: Path, seed: int) -> pd.Series:
    """In how many shuffles of survival the out-of-fold interval of the C-index holds 0.5."""
    cohort = followed(shared, "colon_gse17538")
    cohort, prior = cohort[:120], stratify.CoxRisk().fit(followed(shared, "tcga_kirc", ["mrna"]))
    assert cohort.clinical is not None
    cohort = cohort.with_clinical(cohort.clinical[["time", "event"]])
    models = {
        "priors": stratify.CoxRisk(priors=[prior, "tcga"], cancer="COAD"),
        "panel": stratify.CoxRisk(panel=20),
    }
    covered = pd.Series(0, list(models), name=f"of {N_SHUFFLES}")
    for shuffle in range(seed * N_SHUFFLES, (seed + 1) * N_SHUFFLES):
        for name, model in models.items():
            options = EvidenceOptions(seed=shuffle, permutations=99)
            metrics = evaluate_risk(model, shuffled(cohort, shuffle), options=options).metrics()
            covered[name] += metrics["c_index_lower"] <= 0.5 <= metrics["c_index_upper"]
    return covered


@contextmanager
def mirror(folder: Path) -> Iterator[None]:
    """Serve the downloads from this folder."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        os.environ |= {"STRATIFY_TCGA_URL": f"http://127.0.0.1:{server.server_port}", "no_proxy": "127.0.0.1"}
        yield
        server.shutdown()


GAINS = {"panel": panel_scores, "priors": prior_scores, "tcga": tcga_scores}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "part",
        nargs="?",
        default="reference",
        choices=["reference", "further", "others", "amlsg", *GAINS, "shuffles"],
    )
    parser.add_argument("--methods", nargs="+", default=["scfa", "cox"], choices=["scfa", "cox", "coxnet"])
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    shared = shared_folder()
    if arguments.part in (*GAINS, "shuffles"):
        with mirror(shared / "upstream"):
            is_coverage = arguments.part == "shuffles"
            found = (
                coverage(shared, arguments.seed)
                if is_coverage
                else gains(GAINS[arguments.part](shared, arguments.seed))
            )
        print(found.round(4).to_string())
        return
    rows = [
        {"method": method, "test": name, "c_index": c_index(risk, test)}
        for name, train, test in splits(shared, arguments.part)
        for method, risk in risks(train, test, arguments.methods, arguments.seed)
    ]
    table = pd.DataFrame(rows).pivot_table("c_index", "method", "test", sort=False)
    print(table.assign(mean=table.mean(axis=1)).round(4).to_string())


if __name__ == "__main__":
    main()
