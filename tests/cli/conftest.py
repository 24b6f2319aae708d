import contextlib
import io
import json
import sys
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest
import yaml

from stratify.cli.main import main
from stratify.data.synthetic import make_cohort


@dataclass
class Outcome:
    status: int
    out: str
    err: str


class Cli:
    """Runs command lines in this process. `quick` leaves out the slower analyses."""

    quick = ("evidence.resamples=0", "evidence.trees=0", "evidence.markers=0")

    def __call__(self, *words, status=0):
        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            outcome = Outcome(main(words), out.getvalue(), err.getvalue())
        assert outcome.status == status, outcome.err
        return outcome

    def error(self, *words):
        """The one message of a command that must fail."""
        (message,) = [line for line in self(*words, status=1).err.splitlines() if line.startswith("Error: ")]
        return message

    def config(self, *words):
        """The resolved settings of a command."""
        return yaml.safe_load(self("--cfg", "job", "--resolve", *words).out)

    @staticmethod
    def write_config(path, text):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text)

    @staticmethod
    def metrics(folder):
        return json.loads(Path(folder, "metrics.json").read_text(), parse_constant=pytest.fail)

    @staticmethod
    def table(path, **options):
        return pd.read_csv(path, sep="\t", **options)

    @staticmethod
    def write_cohort(cohort, folder, *, clinical=True):
        Path(folder).mkdir(parents=True)
        for name, frame in cohort.omics.items():
            frame.T.to_csv(Path(folder, f"{name}.tsv"), sep="\t")
        if clinical:
            cohort.clinical.to_csv(Path(folder, "clinical.tsv"), sep="\t")
        return folder


@pytest.fixture(scope="session")
def cli():
    return Cli()


@pytest.fixture(scope="session")
def cohort():
    return make_cohort(90, 3, n_features=(80, 40), separation=2)


@pytest.fixture(scope="session")
def folder(cli, cohort, tmp_path_factory):
    return cli.write_cohort(cohort, tmp_path_factory.mktemp("data") / "my cohort (2020), é")


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing takes most of a small run's time, and the report has its own tests."""
    monkeypatch.setattr("stratify.report.page.render", lambda *_: b'<svg width="1pt"/>')
