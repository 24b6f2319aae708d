"""Imports and whole command lines, beside the import of the libraries that they rest on."""

from collections.abc import Iterator
from pathlib import Path

from speed_suite.case import Case, Settings, Side, within
from speed_suite.inputs import load
from speed_suite.sides import command

RUN = str(Path(__file__).parents[2] / "run.py")


def _python(code: str) -> Side:
    return command(code, lambda _: ["-c", code])


def _run(*options: str) -> Side:
    def arguments(settings: Settings) -> list[str]:
        if "data=brca" in options:
            load("brca")  # the download does not count
        trainer = "cpu" if settings.device == "cpu" else "gpu"
        return [RUN, *options, f"trainer={trainer}"]

    return command("stratify", arguments)


def cases() -> Iterator[Case]:
    torch, lightning = [_python("import torch")], [_python("import pytorch_lightning")]
    yield Case("import/stratify", _python("import stratify"), torch, [within(1.3)])
    yield Case("import/estimator", _python("from stratify import ICluF"), torch)
    yield Case("command/help", command("stratify", lambda _: [RUN, "--help"]), torch, [within(1)])
    yield Case("command/demo", _run("data=demo"), lightning)
    yield Case("command/demo-cox", _run("data=demo", "method=cox"), lightning)
    yield Case("command/brca-icluf", _run("data=brca", "method=icluf"), lightning, [within(8)])
