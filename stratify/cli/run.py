"""One run of a task: its settings, its device, its terminal and its output folder."""

import hashlib
import json
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

from stratify import __version__
from stratify.cli.output import Output, choose_folder
from stratify.cli.settings import Settings
from stratify.cli.terminal import Terminal

# Where and whether results are written does not change them.
_PLACEMENT = ("out", "overwrite", "gpus")
_INPUTS = ("model", "labels", "feature_map", "split_file")


@dataclass(frozen=True)
class Run:
    """`parts` holds the signature of a sweep's job, by which a later sweep knows that it is done."""

    settings: Settings
    device: str
    terminal: Terminal
    parts: tuple[str, ...] = ()

    def folder(self) -> Path:
        task = self.settings["task"]
        first = self.settings["method"]["name"] if task == "fit" else task
        return choose_folder(self.settings["out"], f"{first}-{data_name(self.settings['data'])}")

    def output(self, names: Collection[str]) -> Output:
        overwrite = self.settings["overwrite"]
        return Output(self.folder(), names=names, overwrite=overwrite, inputs=input_paths(self.settings))


def run_task(run: Run) -> dict[str, Any]:
    """Run the task that the settings name, and return its metrics."""
    return dict(import_module(f"stratify.cli.tasks.{run.settings['task']}").run_task(run))


def data_name(data: Settings) -> str:
    """A short name for a cohort, for titles and folders."""
    if data.get("path"):
        return Path(data["path"]).expanduser().resolve().name
    return str(data.get("cohort") or data["name"])


def input_paths(settings: Settings) -> list[Path]:
    named = [settings["data"].get("path"), *map(settings.get, _INPUTS)]
    return [Path(path).expanduser() for path in named if path]


def signature(settings: Settings) -> str:
    """Equal for two runs only if their settings, the contents of their inputs and the version are."""
    relevant = {name: value for name, value in settings.items() if name not in _PLACEMENT}
    files = [file for path in input_paths(settings) for file in (path, *sorted(path.glob("*")))]
    contents = [(file.name, _digest(file, file.stat().st_mtime_ns)) for file in files if file.is_file()]
    text = json.dumps([__version__, relevant, contents], sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@lru_cache(maxsize=1024)
def _digest(file: Path, modified: int) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
