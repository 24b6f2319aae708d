"""Save small models of every estimator and stage, with what they predict: python tests/saved_models/make.py"""

from pathlib import Path

import torch
from custom import Cauchy, ScaledAgreement, Toolbox, record

import stratify
from stratify import nn
from stratify.data.synthetic import make_cohort
from stratify.persistence.folder import FORMAT_VERSION

LOSS = nn.MixedLoss(
    [nn.AgreementLoss(), nn.SurvivalLoss(nn.CoxHead(3, ties="breslow", penalty=0.1)), ScaledAgreement(50)],
    [0.5, 0.3, 0.2],
)
ENCODER = torch.nn.Sequential(torch.nn.LazyLinear(4), torch.nn.Tanh())
PRIOR = stratify.CoxRisk().fit(make_cohort(60, 2, n_features=(24, 20), seed=1))
OTHERS = make_cohort(60, 2, n_features=(26, 20, 20), seed=1)
OTHERS = stratify.Cohort(
    {name: table.add_prefix("other ", axis=0) for name, table in OTHERS.omics.items()},
    OTHERS.clinical.add_prefix("other ", axis=0),
)
START = stratify.LearnedFusion(2, objective="survival", encoder=ENCODER, max_epochs=1).fit(OTHERS)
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
    "classifier": stratify.SubtypeClassifier(panel=6),
    "scfa_risk": stratify.SCFARisk(n_repeats=1),
    "cox": stratify.CoxRisk(covariates=["age", "sex", "stage"]),
    "cox_panel": stratify.CoxRisk(covariates=["age"], strata="sex", panel=4, priors=[PRIOR]),
    "learned_stages": stratify.LearnedFusion(
        2, objective="mixed", max_epochs=2, encoder=nn.ResidualEncoder(3), loss=LOSS
    ),
    "learned_custom": stratify.LearnedFusion(2, max_epochs=2, encoder={"mrna": ENCODER}, kernel=Cauchy(0.5)),
    "learned_heads": stratify.LearnedFusion(
        objective="labels", heads=["age"], encoder={"mrna": ENCODER}, max_epochs=2
    ),
    "learned_fine_tuned": stratify.LearnedFusion(2, objective="survival", start_from=START, max_epochs=2),
    "icluf_toolbox": stratify.ICluF(2, kernel=Toolbox(), compare=(3,), track_silhouette=True),
    "scfa_risk_merged": stratify.SCFARisk(protocol="merged", n_repeats=1),
}

if __name__ == "__main__":
    folder = Path(__file__).parent / f"version_{FORMAT_VERSION}"
    for part in ("predictions", "records", "new_patients"):
        (folder / part).mkdir(parents=True)
    cohort = make_cohort(56, 2, n_features=(24, 20, 20), separation=2, missing=0.1)
    train, new = cohort.select(cohort.patients[:50]), cohort.select(cohort.patients[50:])
    for name, table in {**new.omics, "clinical": new.clinical}.items():
        table.to_csv(folder / "new_patients" / f"{name}.csv")
    new = stratify.read_cohort(folder / "new_patients")
    for name, estimator in ESTIMATORS.items():
        estimator.fit(train).save(folder / "models" / name, patients=True)
        estimator.predict_table(new).to_csv(folder / "predictions" / f"{name}.csv")
        record(estimator, new).to_csv(folder / "records" / f"{name}.csv", float_format="%.7g")
