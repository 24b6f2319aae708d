"""Methods and analyses from outside the package go through the evidence and its reports."""

import json
import re
import subprocess
import sys
from dataclasses import dataclass

import pandas as pd
import pytest

from stratify import CoxRisk, InputError, RiskModel, Subtyper
from stratify.data.synthetic import make_cohort
from stratify.evaluation.analyses.subtyping.survival import SurvivalComparison
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.benchmark.scores import half_splits, score_risk_model, score_subtyper
from stratify.evaluation.blocks import Caution, Plot, Table
from stratify.evaluation.risk import evaluate_risk, validate_risk
from stratify.evaluation.subtypes import EvidenceOptions, evaluate_subtypes
from stratify.evaluation.summary import Scorer
from stratify.functional.kmeans import kmeans
from stratify.methods.subtyping.clustering import Clustering
from stratify.report.risk import risk_report
from stratify.report.subtypes import subtype_report

EVERYONE = make_cohort(160, 3, n_features=(40, 20))
COHORT, NEW = EVERYONE.select(EVERYONE.patients[:100]), EVERYONE.select(EVERYONE.patients[100:])
QUICK = EvidenceOptions(permutations=199, resamples=2, trees=0, markers=0, omic_subsets=True)


def own_tables(*names):
    tables = {name: pd.DataFrame({"value": [f"own {number}"]}) for number, name in enumerate(names)}
    tables[names[0]].attrs["caption"] = "What <I> learned"
    return tables


class FirstOmicKMeans(Subtyper):
    description = "k-means on the <first> omic"
    citations = ("Author A (2020). A <method>.",)

    def __init__(self):
        pass

    def cluster(self, prepared, ks, generator):
        values = next(iter(prepared.omics.values()))
        return Clustering({k: kmeans(values, k, generator=generator).labels for k in ks})

    def tables(self):
        return own_tables("survival", "../<Up>", "Preprocessing")


class EventCorrelation(RiskModel):
    citations = ("Author B (2021). A risk.",)

    def __init__(self):
        pass

    def fit_risk(self, prepared, survival, generator):
        values, early = prepared.omics["mrna"], (survival.time < survival.time.median()).float()
        self.centre_ = values.mean(0)
        self.weights_ = (early - early.mean()) @ values / values.numel()

    def log_risk(self, prepared):
        return (prepared.omics["mrna"] - self.centre_) @ self.weights_

    def tables(self):
        return own_tables("weights", "survival_curves", "risk_groups")


@dataclass
class Headcount(Analysis):
    section = "Head<count>"

    n: int

    @classmethod
    def run(cls, study):
        study.notes.append("Heads were counted.")
        return cls(len(study.cohort))

    def metrics(self):
        return {"heads": self.n}

    def tables(self):
        return {"heads": pd.DataFrame({"heads": [self.n]}), "preprocessing": pd.DataFrame({"x": [1]})}

    def answer(self):
        return [Caution(f"There are {self.n} heads.")]

    def facts(self):
        return {"Heads": self.n}

    def blocks(self):
        plots = [Plot(name, lambda ax: ax.set_title("Heads"), "A plot.") for name in ("../a", "kaplan_meier")]
        return [*plots, Table(self.tables()["heads"], "A table of heads.")]

    def citations(self):
        return ["Counter C (1900). Counting."]

    def methods(self, cited):
        return f"Heads were counted by eye{cited}."


@pytest.fixture(scope="module")
def subtyper():
    return FirstOmicKMeans().fit(COHORT)


def test_an_outside_subtyper_is_evaluated_described_and_cited(subtyper):
    evidence = evaluate_subtypes(COHORT, subtyper.labels_, model=subtyper, options=QUICK)
    metrics, report = json.loads(json.dumps(evidence.metrics(), allow_nan=False)), subtype_report(evidence)
    assert metrics["ari"] > 0.5 and metrics["stability"] > 0.5 and len(evidence.tables()["omic_subsets"]) == 3
    assert f"<first> omic [1], with K = {subtyper.n_clusters_} chosen by the method. " in report.methods
    assert "<li>Author A (2020). A &lt;method&gt;.</li>" in report.html and "<first>" not in report.html
    assert not {"similarity.svg", "embedding.svg"} & set(report.figures)


def test_a_methods_tables_are_shown_and_cannot_replace_others_or_leave_the_folder(subtyper):
    evidence = evaluate_subtypes(NEW, subtyper.predict(NEW), model=subtyper, options=QUICK)
    tables, html = evidence.tables(), subtype_report(evidence).html
    assert all(re.fullmatch("[a-z0-9_]+", name) for name in tables)
    assert "events" in tables["survival"] and "features kept" in tables["preprocessing"]
    assert [tables[name]["value"][0] for name in ("survival_", "up", "preprocessing_")] == [
        "own 0",
        "own 1",
        "own 2",
    ]
    assert "What &lt;I&gt; learned" in html and "../&lt;Up&gt;" in html and "own 2" in html


@pytest.mark.parametrize("validate", [False, True])
def test_an_outside_risk_model_is_evaluated_described_and_cited(validate):
    model = EventCorrelation()
    evidence = validate_risk(model.fit(COHORT), NEW) if validate else evaluate_risk(model, COHORT)
    tables, report = evidence.tables(), risk_report(evidence)
    assert json.loads(json.dumps(evidence.metrics(), allow_nan=False))["c_index"] > 0.55
    assert {"weights", "survival_curves_", "risk_groups_"} <= set(tables) and "risk" in tables["risk_groups"]
    assert not {"coefficients", "risk_drivers", "survival_curves"} & set(tables)
    assert "with EventCorrelation." in report.methods and report.citations[0] == model.citations[0]
    assert "What &lt;I&gt; learned" in report.html and "coefficients.svg" not in report.figures


def test_outside_methods_are_benchmarked():
    assert score_subtyper(FirstOmicKMeans(), Scorer(COHORT))["ari"] > 0.5
    scores = score_risk_model(EventCorrelation(), EVERYONE, half_splits(EVERYONE, 1, seed=0)[0])
    assert scores["c_index"] > 0.55 and "c_index_clinical" in scores


@pytest.mark.parametrize("task", ["subtypes", "risk"])
def test_a_new_analysis_is_in_the_metrics_the_tables_and_the_page(task):
    if task == "subtypes":
        evidence = evaluate_subtypes(COHORT, COHORT.clinical["label"], options=QUICK, analyses=[Headcount])
        report = subtype_report(evidence)
    else:
        evidence = evaluate_risk(CoxRisk(), COHORT, n_folds=2, analyses=[Headcount])
        report = risk_report(evidence)
    assert evidence.result(Headcount).n == evidence.metrics()["heads"] == report.facts["Heads"] == 100
    assert evidence.tables()["heads"]["heads"][0] == 100 and "kind" in evidence.tables()["preprocessing"]
    assert re.findall("(?m)^<h2>(.*)</h2>", report.html)[-1] == "Head&lt;count&gt;"  # before the folded ones
    for text in ('"caution">There are 100 heads.', "A table of heads.", "Heads were counted.", "by eye [2]."):
        assert text in report.html
    assert report.citations[1] == "Counter C (1900). Counting."
    assert {name for name, svg in report.figures.items() if b"Heads" in svg} == {"a.svg", "kaplan_meier_.svg"}


def test_an_analysis_reads_earlier_results_and_joins_a_paragraph():
    @dataclass
    class Events(Analysis):
        paragraph = "meaning"
        n: int

        @classmethod
        def run(cls, study):
            return cls(study.result(SurvivalComparison).outcome["event"].sum())

        def answer(self):
            return [f"{self.n} died."]

    evidence = evaluate_subtypes(COHORT, COHORT.clinical["label"], options=QUICK, analyses=[Events])
    _, meaning = subtype_report(evidence).answer
    assert "log-rank" in meaning and meaning.endswith(f" {COHORT.clinical['event'].sum():.0f} died.")


def test_a_repeated_metric_is_refused():
    evidence = evaluate_subtypes(COHORT, COHORT.clinical["label"], options=QUICK, analyses=[Headcount] * 2)
    with pytest.raises(InputError, match="Headcount repeats the metric 'heads'"):
        evidence.metrics()


def test_evaluating_does_not_import_matplotlib():
    script = (
        "import sys, stratify\n"
        "from stratify.data.synthetic import make_cohort\n"
        "from stratify.evaluation import risk, subtypes\n"
        "cohort = make_cohort(40, n_features=(20,))\n"
        "evidence = subtypes.evaluate_subtypes(cohort, cohort.clinical['label'])\n"
        "assert evidence.tables() and any(result.blocks() for result in evidence.results)\n"
        "assert risk.evaluate_risk(stratify.CoxRisk(), cohort, n_folds=2).metrics()\n"
        "print([name for name in sys.modules if name.startswith(('matplotlib', 'stratify.report'))])"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"
