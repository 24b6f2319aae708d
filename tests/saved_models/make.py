"""Save a small model of every estimator, with its predictions. Run once for each new format version."""

from pathlib import Path

import stratify
from stratify.data.synthetic import make_cohort
from stratify.persistence.folder import FORMAT_VERSION

ESTIMATORS = {
    "auto": stratify.Stratifier(2, adjust=["sex"]),
    "icluf": stratify.ICluF(),
    "icluf_original": stratify.ICluF(2, setting="original"),
    "scfa": stratify.SCFA(2, factor_counts=(5,), n_repeats=2),
    "learned": stratify.LearnedFusion(2, objective="mixed", max_epochs=1),
    "snf": stratify.SNF(2),
    "nemo": stratify.NEMO(2),
    "kmeans": stratify.ConcatenatedKMeans(2),
    "consensus": stratify.ConsensusClustering(2),
    "scfa_risk": stratify.SCFARisk(n_repeats=1),
    "cox": stratify.CoxRisk(covariates=["age", "sex", "stage"]),
}

if __name__ == "__main__":
    folder = Path(__file__).parent / f"version_{FORMAT_VERSION}"
    (folder / "predictions").mkdir(parents=True)
    (folder / "new_patients").mkdir()
    cohort = make_cohort(56, 2, n_features=(24, 20, 20), separation=2, missing=0.1)
    train, new = cohort.select(cohort.patients[:50]), cohort.select(cohort.patients[50:])
    for name, table in {**new.omics, "clinical": new.clinical}.items():
        table.to_csv(folder / "new_patients" / f"{name}.csv")
    for name, estimator in ESTIMATORS.items():
        estimator.fit(train).save(folder / "models" / name)
        predicted = estimator.predict_table(stratify.read_cohort(folder / "new_patients"))
        predicted.to_csv(folder / "predictions" / f"{name}.csv")
