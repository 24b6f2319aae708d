"""Imports and whole command lines, beside the import of PyTorch."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from speed_suite.case import Case, Settings, Side, within
from speed_suite.inputs import load
from speed_suite.sides import command
from stratify.cli.settings.session import SHIPPED
from stratify.report.tables import write_table

RUN = str(Path(__file__).parents[2] / "run.py")
METHODS = sorted(path.stem for path in (SHIPPED / "method").glob("*.yaml"))


def _python(code: str) -> Side:
    return command(code, lambda _: ["-c", code])


def _run(*options: str, inputs: Callable[[Path], list[str]] = lambda _: []) -> Side:
    """`inputs` writes what the command reads into a new folder, untimed, and returns the options that name it."""

    def arguments(settings: Settings) -> list[str]:
        if "data=brca" in options:
            load("brca")  # the download does not count
        trainer = "cpu" if settings.device == "cpu" else "gpu"
        folder = Path(tempfile.mkdtemp(dir=settings.scratch))
        return [RUN, *options, *inputs(folder), f"trainer={trainer}"]

    return command("stratify", arguments)


def _one_patient(folder: Path) -> list[str]:
    (folder / "patient").mkdir()
    for name, omic in load("brca").omics.items():
        write_table(omic.iloc[:1].T.rename_axis("feature"), folder / "patient" / f"{name}.tsv")
    return [f"data.path={folder / 'patient'}"]


def _model_and_patient(method: str, folder: Path) -> list[str]:
    patient = _one_patient(folder)
    fit = [sys.executable, RUN, "data=brca", f"method={method}", f"out={folder / 'fit'}"]
    subprocess.run(fit, check=True, capture_output=True)
    return [*patient, f"model={folder / 'fit/model'}"]


def _labels(folder: Path) -> list[str]:
    clinical = load("brca").clinical
    assert clinical is not None
    write_table(clinical["label"].rename_axis("patient"), folder / "labels.tsv")
    return [f"labels={folder / 'labels.tsv'}"]


def cases() -> Iterator[Case]:
    torch = [_python("import torch")]
    yield Case("import/stratify", _python("import stratify"), torch, [within(1.3)])
    yield Case("import/estimator", _python("from stratify import ICluF"), torch)
    yield Case("command/help", command("stratify", lambda _: [RUN, "--help"]), torch, [within(1)])
    yield Case("command/demo", _run("data=demo"), torch)
    yield Case("command/demo-cox", _run("data=demo", "method=cox"), torch)
    for method in METHODS:
        targets = [within(5)] if method == "icluf" else []
        yield Case(f"command/brca-{method}", _run("data=brca", f"method={method}"), torch, targets)
    for method in ("icluf", "cox"):
        predict = _run("task=predict", inputs=partial(_model_and_patient, method))
        yield Case(f"command/predict-{method}", predict, torch, [within(2.5)])
    yield Case("command/inspect", _run("task=inspect", inputs=_one_patient), torch)
    yield Case("command/evaluate", _run("task=evaluate", "data=brca", inputs=_labels), torch)
    yield Case("command/benchmark", _run("task=benchmark", "data=demo", "overwrite=true"), torch)
