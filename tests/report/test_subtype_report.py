import base64
import csv
import io
import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from stratify import Cohort, ICluF, Stratifier, read_clinical, read_omic
from stratify.data.datasets import BRCA_CAVEAT
from stratify.data.synthetic import make_cohort
from stratify.evaluation.blocks import Folded, Plot
from stratify.evaluation.subtypes import EvidenceOptions, evaluate_subtypes
from stratify.methods.citations import ICLUF_PAPER
from stratify.report import figures
from stratify.report.page import Report, Section
from stratify.report.style import color
from stratify.report.subtypes import subtype_report
from stratify.report.tables import write_table

QUICK = {"permutations": 199, "resamples": 2, "trees": 5}
HOSTILE = ["<script>alert(1)</script>", "$x^$", "=1+1", "_a\x07b", "@SUM(A1)"]

pytestmark = pytest.mark.filterwarnings("error")


def report_on(cohort, labels, model=None, **options):
    evidence = evaluate_subtypes(cohort, labels, model=model, options=EvidenceOptions(**QUICK | options))
    json.dumps(evidence.metrics(), allow_nan=False)
    return evidence, subtype_report(evidence, title=HOSTILE[0], settings={"path": HOSTILE[0]})


def titles(report):
    return re.findall("<h2>(.*)</h2>", report.html)


def texts(svg):
    return [text.text for text in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


class Tags(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.found = []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.found.append((tag, dict(attrs)))


@pytest.fixture(scope="module")
def cohort():
    return make_cohort(90, 3, n_features=(60, 30, 40), missing=0.2)


@pytest.fixture(scope="module")
def model(cohort):
    return ICluF(n_clusters=3, compare=(2, 4), track_silhouette=True).fit(cohort)


@pytest.fixture(scope="module")
def hostile():
    rng, groups = np.random.default_rng(0), np.arange(100) % 5
    ids, labels = [f"=cmd|{row}" for row in range(100)], np.array(HOSTILE)[groups]
    values = pd.DataFrame(rng.normal(size=(100, 5)) + 5 * np.eye(5)[groups], ids, HOSTILE)
    clinical = pd.DataFrame({"time": 1 + rng.exponential(10 + 50 * groups), "event": 1, "label": labels}, ids)
    clinical[HOSTILE[:3]] = np.column_stack([labels] * 3)
    cohort = Cohort({"$a$": values, "<b>": (values > 3).astype(float)}, clinical)
    return report_on(cohort, labels, crosstabs=HOSTILE[:3], kaplan_meier=HOSTILE[1], batch=HOSTILE[0])


def test_the_full_report_has_every_section_and_figure(cohort, model):
    settings = dict(mpl.rcParams)
    _, report = report_on(cohort, model.labels_, model, kaplan_meier=["stage", "age"])
    assert len(titles(report)) == 7
    assert {name.removesuffix(".svg") for name in report.figures} == {
        *("similarity", "embedding", "principal_components", "gaps", "splits"),
        *("silhouette_by_iteration", "kaplan_meier", "kaplan_meier_stage", "kaplan_meier_age"),
        *("hazard_ratios", "omic_contributions", "markers", "known_labels"),
    }
    assert "(iCluF) [1]" in report.methods and "<li>Shakyawar" in report.html
    assert settings == dict(mpl.rcParams)


def test_the_page_holds_no_script_and_asks_for_nothing(hostile):
    tags = Tags(hostile[1].html).found
    assert not {"script", "b", "iframe", "object"} & {tag for tag, _ in tags}
    addresses = [value for _, attrs in tags for name, value in attrs.items() if name in ("src", "href")]
    assert all(address.startswith(("data:", "#")) for address in addresses)
    images = [base64.b64decode(attrs["src"].split(",")[1]) for tag, attrs in tags if tag == "img"]
    assert sorted(images) == sorted(hostile[1].figures.values())


def test_names_stay_text_in_figures(hostile):
    files = hostile[1].figures
    assert all(re.fullmatch(r"\w+\.svg", name) and texts(svg) for name, svg in files.items())
    for name in ("kaplan_meier.svg", "hazard_ratios.svg", "markers.svg", "principal_components.svg"):
        assert {"$x^$", "=1+1", "_a b"} <= set(texts(files[name]))
    assert HOSTILE[0] in texts(files["hazard_ratios.svg"])


def test_no_exported_cell_can_run_as_a_formula(hostile, tmp_path):
    cells = set()
    for name, table in hostile[0].tables().items():
        assert re.fullmatch(r"\w+", name)
        write_table(table, tmp_path / name)
        with (tmp_path / name).open(newline="") as file:
            cells.update(*csv.reader(file, delimiter="\t"))
    assert {"'=1+1", "'@SUM(A1)", "'=cmd|0"} <= cells
    assert not [cell for cell in cells if cell.startswith(("=", "@"))]


def test_numbers_and_signs_are_exported_as_they_are(tmp_path):
    write_table(pd.DataFrame({"-x": ["-1.5", "+", "-2+3", "a\t=1"], "y": [-1.0, 2, 3, 4]}), tmp_path / "t")
    assert (tmp_path / "t").read_text() == "'-x\ty\n-1.5\t-1.0\n+\t2.0\n'-2+3\t3.0\na =1\t4.0\n"


def test_numbers_at_risk_and_the_curve():
    ax = figures.plot_kaplan_meier(
        Figure().subplots(), [1, 2, 3, 4, np.nan], [1, 0, 1, 0, 1], ["a"] * 5, unit="years"
    )
    at_risk = {text.get_position()[0]: text.get_text() for text in ax.texts if text.get_text().isdigit()}
    assert at_risk == {0: "4", 1: "4", 2: "3", 3: "2", 4: "1"}
    assert dict(ax.lines[0].get_xydata()) == pytest.approx({0: 1, 1: 0.75, 3: 0.375, 4: 0.375})
    assert ax.get_xlabel() == "Time (years)"


def test_curves_end_where_few_are_at_risk_and_carry_the_p_value():
    time, groups = np.r_[1:201, 1:61], np.repeat(["a", "b"], [200, 60])
    ax = figures.plot_kaplan_meier(Figure().subplots(), time, np.ones(260), groups, p=0.00123)
    first, second = (line.get_xydata()[-1] for line in ax.lines if line.get_drawstyle() == "steps-post")
    assert first == pytest.approx([175, 25 / 200])  # a tenth of all patients is left
    assert second == pytest.approx([56, 4 / 60])  # five of its own are
    assert "log-rank p = 0.0012" in [text.get_text() for text in ax.texts]


def test_figures_are_saved_as_pdf_on_request(tmp_path):
    plot = Plot("line", lambda ax: ax.plot([1, 2]), "A line.")
    report = Report("Title", [], [Section("Section", [Folded("More", [plot])])])
    report.save(tmp_path / "plain")
    report.save(tmp_path / "paper", pdf=True)
    assert {path.name for path in tmp_path.glob("plain/**/*.*")} == {"report.html", "line.svg"}
    pdf = (tmp_path / "paper/figures/line.pdf").read_bytes()
    assert pdf.startswith(b"%PDF") and b"FontFile2" in pdf  # embedded TrueType


def test_figures_draw_on_the_callers_axis_without_the_reports_style(hostile):
    evidence, figure = hostile[0], Figure(layout="constrained", figsize=(9, 9))
    top, bottom = figure.subplots(2)
    assert figures.plot_markers(top, evidence.profiles, evidence.labels, evidence.tracks) is top
    assert figures.plot_importance(Figure().subplots(), evidence.importance, top=3).patches[2].get_width() > 0
    assert figures.plot_forest(bottom, evidence.survival.hazard_ratios) is bottom
    figure.savefig(file := io.BytesIO(), format="pdf")
    assert file.getvalue().startswith(b"%PDF")


def test_a_caveat_is_printed_once(cohort, model):
    noted = Cohort(cohort.omics, cohort.clinical, notes=[BRCA_CAVEAT])
    evidence, report = report_on(noted, model.labels_, model)
    assert evidence.metrics()["caveats"] == [BRCA_CAVEAT]
    assert report.html.count(BRCA_CAVEAT) == 1


def test_another_note_that_says_optimistic_is_no_caveat(cohort, model):
    evidence, _ = report_on(Cohort(cohort.omics, cohort.clinical, notes=["Be optimistic."]), model.labels_)
    assert "caveats" not in evidence.metrics() and "Be optimistic." in evidence.notes


def test_sections_keep_their_order_when_an_analysis_is_left_out(cohort, model):
    _, report = report_on(cohort, model.labels_, model)
    assert titles(report)[:3] == ["Subtypes", "What drives them", "Survival"]


def test_sections_with_no_data_are_left_out(cohort, model):
    _, report = report_on(Cohort(cohort.omics), model.labels_, model)
    assert titles(report) == ["Subtypes", "What drives them", "Are they real?", "Data and notes", "Methods"]


@pytest.mark.parametrize("n", [1, 2, 7])
def test_a_few_predicted_patients_with_one_omic(cohort, model, n):
    new = cohort.select_omics(["mrna"])
    new = new.select(new.patients[:n])
    _, report = report_on(new, model.predict(new), model)
    assert f"The fitted model assigns {n} patient" in report.html


def test_many_subtypes_some_tiny_or_without_events():
    cohort = make_cohort(300, 30, n_features=(40,), proportions=[1, 2, 3, *[11] * 27])
    labels = cohort.clinical["label"]
    cohort = cohort.with_clinical(
        cohort.clinical.assign(event=cohort.clinical["event"] * (labels != "type 9"))
    )
    evidence, report = report_on(cohort, labels)
    assert evidence.tables()["subtype_summary"].index[:11].tolist() == [
        f"type {number}" for number in range(1, 12)
    ]
    assert len(evidence.survival.pairs) == 435 and len({color(place) for place in range(30)}) == 30
    assert "not estimable" in texts(report.figures["hazard_ratios.svg"])


def test_a_portals_clinical_table_as_it_comes(shared):
    formats = shared / "formats"
    cohort = Cohort(
        {"mirna": read_omic(formats / "xena_KIRC_miRNA_HiSeq_gene")},
        read_clinical(formats / "xena_KIRC_clinicalMatrix.gz"),
    )
    model = ICluF(n_clusters=3).fit(cohort)
    evidence, report = report_on(cohort, model.labels_, model)
    tested = evidence.tables()["clinical_association"]
    assert len(tested) > 80 and "vital_status" not in tested.index
    assert evidence.survival.covariates == [
        "age_at_initial_pathologic_diagnosis",
        "gender",
        "pathologic_stage",
    ]
    assert "Clinical variables" in titles(report)


def test_the_default_method_is_described_and_credits_icluf(cohort):
    model = Stratifier(3).fit(cohort)
    _, report = report_on(cohort, model.labels_, model)
    assert "weights features and omics" in report.methods and "iCluF [1]" in report.methods
    assert report.citations[0] == ICLUF_PAPER


def test_nearly_as_many_subtypes_as_patients():
    evidence, report = report_on(make_cohort(30, 2, n_features=(30, 20, 20)), np.arange(30) % 28)
    assert evidence.importance.empty and "28 subtypes, of 1 to 2 patients each" in report.html
