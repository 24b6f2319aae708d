"""The accuracy figures of docs/risk.md. STRATIFY_SHARED names the folder with cohorts/ and reference/.

python scripts/risk_accuracy.py [reference | further | others | amlsg]
"""

import argparse
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import stratify
from stratify.data.clinical.covariates import usual_covariates
from stratify.data.clinical.survival import survival_of
from stratify.data.cohort import Cohort
from stratify.evaluation.benchmark.scores import half_splits
from stratify.functional.concordance import concordance_index

PAPER_COHORTS = ("acc", "meso", "uvm", "laml", "sarc")
OTHER_COHORTS = ("kidney", "gbm", "brca_jive", "esca", "cll")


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "part", nargs="?", default="reference", choices=["reference", "further", "others", "amlsg"]
    )
    parser.add_argument("--methods", nargs="+", default=["scfa", "cox"], choices=["scfa", "cox", "coxnet"])
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if not os.environ.get("STRATIFY_SHARED"):
        sys.exit("Set STRATIFY_SHARED to the folder that holds cohorts/ and reference/.")
    rows = [
        {"method": method, "test": name, "c_index": c_index(risk, test)}
        for name, train, test in splits(Path(os.environ["STRATIFY_SHARED"]), arguments.part)
        for method, risk in risks(train, test, arguments.methods, arguments.seed)
    ]
    table = pd.DataFrame(rows).pivot_table("c_index", "method", "test", sort=False)
    print(table.assign(mean=table.mean(axis=1)).round(4).to_string())


if __name__ == "__main__":
    main()
