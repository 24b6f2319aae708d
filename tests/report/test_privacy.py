from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from stratify import Cohort, CoxRisk
from stratify.data.synthetic import make_cohort
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.benchmark.summary import tidy_table
from stratify.evaluation.blocks import Folded, Plot, Table
from stratify.evaluation.risk import validate_risk
from stratify.evaluation.subtypes import EvidenceOptions, evaluate_subtypes
from stratify.report.benchmark import benchmark_report
from stratify.report.privacy import WITHHELD, Redactor
from stratify.report.risk import risk_report
from stratify.report.subtypes import subtype_report

QUICK = EvidenceOptions(permutations=99, resamples=0)


@dataclass
class Careless(Analysis):
    """Names patients in every way that an analysis can."""

    ages: pd.Series

    @classmethod
    def run(cls, study):
        return cls(study.cohort.clinical["age"].dropna().head(3))

    def answer(self):
        return [f"The first is {self.ages.index[0]}."]

    def blocks(self):
        bars = Plot("ages", lambda ax: ax.bar(self.ages.index, self.ages), "Ages.")
        cells = pd.DataFrame({"who": self.ages.index, "how old": self.ages.to_numpy()})
        return [
            bars,
            Folded("More", [Table(self.ages.to_frame()), Table(self.ages.to_frame().T)]),
            Table(cells),
        ]


def cohort_with_notes(site):
    """It has a normal sample of someone who is not in the cohort, and a patient without a clinical row."""
    made = make_cohort(60, 2, n_features=(20,))
    ids = [f"TCGA-{site}-{row:04d}" for row in range(60)]
    values = made.omics["mrna"].set_axis([f"{name}-01A" for name in ids])
    values.loc[f"TCGA-{site}-0999-11A"] = values.iloc[0] + 1
    return Cohort({"mrna": values}, made.clinical.set_axis(ids).iloc[1:])


@pytest.mark.parametrize("kind", ["subtypes", "risk"])
def test_no_id_reaches_a_page_or_its_figures(kind):
    cohort = cohort_with_notes("ZQ")
    if kind == "subtypes":
        evidence = evaluate_subtypes(cohort, np.arange(60) % 2, options=QUICK, analyses=[Careless])
    else:
        evidence = validate_risk(
            CoxRisk().fit(cohort_with_notes("AA")), cohort, options=QUICK, analyses=[Careless]
        )
    assert "TCGA-ZQ-0999" in str(evidence.notes) and "TCGA-ZQ-0000" in str(evidence.notes)
    make = subtype_report if kind == "subtypes" else risk_report
    report = make(evidence, title="TCGA-ZQ-0007", settings={"path": "/data/TCGA-ZQ-0007_rna.tsv"})
    assert "TCGA-ZQ" not in report.html and not [svg for svg in report.figures.values() if b"TCGA-ZQ" in svg]
    assert f"has no row for 1 patient: {WITHHELD}." in report.html and "how old" in report.html


def test_a_benchmark_page_withholds_what_caveats_and_errors_quote():
    rows = [
        {
            "method": "a",
            "cohort": "c",
            "k": 2,
            "ari": 0.5,
            "caveat": "Not scored: 'Ann', \"O'Neil\" and 3 more.",
        },
        {"method": "b", "cohort": "c", "k": 2, "error": "No omic for 'Bob'. Cohen's d isn't there."},
    ]
    html = benchmark_report(tidy_table(rows)).html
    assert f"Not scored: {WITHHELD}." in html and f"No omic for {WITHHELD}. Cohen&#39;s d" in html


def test_short_ids_spare_numbers_and_the_names_of_columns_and_features():
    ids = [1, 2, 3, 120, 1234567]
    values = pd.DataFrame(np.arange(10.0).reshape(5, 2), ids, ["TP53", "2"])
    redactor = Redactor(Cohort({"mrna": values}, pd.DataFrame({"site": list("abcde")}, ids)))
    assert (
        redactor.text("Subtype 2 has 120 patients, and 1234567.")
        == f"Subtype 2 has 120 patients, and {WITHHELD}."
    )
    assert redactor.message("'site' and 'TP53' of '2' = '77'.") == f"'site' and 'TP53' of {WITHHELD}."
    assert redactor.lists_patients(pd.DataFrame({"x": [1]}, pd.Index([2], name="patient")))
    assert not redactor.lists_patients(pd.DataFrame({"x": [1, 2]}, [1, 2]))
