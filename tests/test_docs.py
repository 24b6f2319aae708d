"""The README's and the docs' Python blocks and `stratify` commands run as written, page by page."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import stratify
from stratify.cli.main import main
from stratify.data.synthetic import make_cohort

ROOT = Path(__file__).parents[1]
TUTORIAL = ROOT / "docs/tutorial.md"
FILE_NAME = re.compile(r"(?:# @package .*\n)?# (\S+\.(?:py|yaml))\n")
NEEDS_MORE = re.compile(r"tcga|brca|_paper|slurm|gpus|\$DATA")  # the network, a GPU, Slurm or real cohorts
FOLDERS = ("my_cohort", "new_patients", "DIR", "DIR1", "DIR2", "TRAIN", "NEW", "COHORTS/a", "cohorts/a")
CAUCHY = """
class Cauchy(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.width = width

    def forward(self, squared_distances):
        return 1 / (1 + squared_distances / self.width)
"""


def blocks(page):
    """Each block's language and text. An indented block holds commands."""
    for part, text in enumerate(re.split(r"^```", page.read_text(encoding="utf-8"), flags=re.MULTILINE)):
        if part % 2:
            yield tuple(text.split("\n", 1))
        else:
            yield from (("bash", found) for found in re.findall(r"(?:^    .*\n)+", text, flags=re.MULTILINE))


def commands(text):
    lines = (line.strip() for line in text.replace("\\\n", " ").splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if re.match(r"stratify( |$)", line)]


def is_runnable(page):
    return any(language == "python" or commands(text) for language, text in blocks(page))


@pytest.fixture
def names(tmp_path, monkeypatch):
    """What the pages take for granted: folders of cohorts, a module of stages, and a few variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for module in ("my_stages", "my_method"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    cohort = make_cohort(90, 3, n_features=(60, 30, 40), separation=2)
    for folder in map(Path, FOLDERS):
        folder.mkdir(parents=True)
        for name, table in {**cohort.omics, "clinical": cohort.clinical}.items():
            table.to_csv(folder / f"{name}.csv")
    (attention,) = [
        text for _, text in blocks(ROOT / "docs/extending.md") if "class AttentionMessages" in text
    ]
    Path("my_stages.py").write_text(attention.partition("\nmodel = ")[0] + CAUCHY)
    frames = {"frame": cohort.omics["mrna"], "other": cohort.omics["mirna"], "table": cohort.clinical}
    return {"__name__": "page", "stratify": stratify, "cohort": cohort, "new_cohort": cohort, **frames}


def run_page(page, names):
    for language, text in blocks(page):
        if file := FILE_NAME.match(text):
            Path(file[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(file[1]).write_text(text)
        if language == "python":
            exec(compile(text, page.name, "exec"), names)
        for words in commands(text):
            resolve_only = ["--show-config"] * bool(NEEDS_MORE.search(" ".join(words)))
            # A page's examples may each name the same output folder.
            taken = [word for word in words if word.startswith("out=") and Path(word[4:]).exists()]
            again = [f"{word}-{len(list(Path().iterdir()))}" for word in taken]
            assert main([*(word for word in words if word not in taken), *again, *resolve_only]) == 0, words


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))) if is_runnable(page)]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.stem not in ("extending", "tutorial")], ids=lambda page: page.stem
)
def test_a_page_runs(page, names):
    run_page(page, names)


def test_the_documented_method_is_fitted_applied_swept_and_benchmarked(names):
    run_page(ROOT / "docs/extending.md", names)
    assert not re.search(r"\._[a-z]", Path("my_method.py").read_text())
    page = Path("mine/report.html").read_text(encoding="utf-8")
    assert all(
        words in page for words in ("leading principal components", "Vassilvitskii", "variance in its")
    )
    assert len(pd.read_csv("mine/tables/explained_variance.tsv", sep="\t")) == 3
    for folder in ("mine", "assigned", "sweep/method-mine"):
        assert json.loads(Path(folder, "metrics.json").read_text())["ari"] > 0.9
    scores = pd.read_csv("comparison/benchmark.tsv", sep="\t").query("method == 'mine'")
    assert len(scores) == 2 and (scores["ari"] > 0.9).all()


def test_the_tutorial_runs_on_generated_stand_ins_for_its_downloads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cohort = make_cohort(160, 5, n_features=(60,), separation=3)
    for folder, part in (("discovery", cohort[:100]), ("validation", cohort[100:])):
        Path(folder).mkdir()
        part.omics["mrna"].to_csv(f"{folder}/rna.csv")
        part.clinical[["time", "event", "age"]].to_csv(f"{folder}/clinical.csv")
    Path("array_genes.txt").write_text("\n".join(cohort.omics["mrna"].columns[:40]))
    for language, text in blocks(TUTORIAL):
        if language == "bash" and "pip " not in text:
            plain = re.findall(r"^(?:echo|cp) .*", text, flags=re.MULTILINE)
            subprocess.run(["sh", "-ec", "\n".join(plain)], check=True)
            for words in commands(text):
                assert main([*words, "report=false"]) == 0, words
    assert "Basal" in set(pd.read_csv("validated/subtypes.tsv", sep="\t")["subtype"])
    assert json.loads(Path("validated/metrics.json").read_text())["replicates"]
    assert Path("panel/tables/panel.tsv").exists() and Path("risk/formula.txt").exists()


def assert_nearly_printed(line, printed):
    """Another processor or PyTorch rounds otherwise, which moves a few patients at a subtype's border."""
    number = r"(?<= )\d+(?:\.\d+)?(?![\w,%])"
    quoted = [
        pytest.approx(float(text), abs=0.03 if "." in text else 4 * (int(text) > 5))
        for text in re.findall(number, line)
    ]
    matches = re.finditer(f"({number})".join(map(re.escape, re.split(number, line))), printed)
    assert quoted in [list(map(float, match.groups())) for match in matches], (line, printed)


@pytest.mark.skipif(not os.environ.get("STRATIFY_TEST_DOWNLOADS"), reason="set STRATIFY_TEST_DOWNLOADS=1")
def test_the_tutorial_prints_what_it_quotes(tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    packages = str(tmp_path / "packages")  # so that nothing is installed into this environment
    variables = {"PATH": path, "PIP_TARGET": packages, "PYTHONPATH": os.pathsep.join([str(ROOT), packages])}
    printed = ""
    for language, text in blocks(TUTORIAL):
        if language == "text":
            for line in text.splitlines():
                assert_nearly_printed(" ".join(line.split()), " ".join(printed.split()))
        else:
            program = ["bash", "-ec"] if language == "bash" else [sys.executable, "-c"]
            printed = subprocess.check_output(
                [*program, text], cwd=tmp_path, env=os.environ | variables, text=True
            )


def test_links_lead_to_files_and_headings():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), flags=re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / file if file else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, file, anchor)
