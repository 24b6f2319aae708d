"""One run of a task: its settings, its device, its terminal and its output folder."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from stratify.cli.inputs import input_paths
from stratify.cli.output import Output, choose_folder
from stratify.cli.settings.schema import Config, Settings, task_module
from stratify.cli.terminal import Terminal

S = TypeVar("S", bound=Settings, covariant=True)


@dataclass(frozen=True)
class Run(Generic[S]):
    settings: S
    device: str
    terminal: Terminal
    parts: tuple[str, ...] = ()  # in a sweep, the job's fingerprint, by which a later sweep knows it is done

    @property
    def is_distributed(self) -> bool:
        return "strategy" in self.settings.trainer

    def folder(self) -> Path:
        name = f"{self.settings.run_name()}-{data_name(self.settings.data)}"
        # Every rank must come to the same folder, whether or not rank 0 has locked it yet.
        return choose_folder(self.settings.out, name, even_if_locked=self.is_distributed)

    def output(self, names: Collection[str]) -> Output:
        return Output(
            self.folder(),
            names=names,
            overwrite=self.settings.overwrite,
            inputs=input_paths(self.settings.as_config()),
            spare_other_tasks=self.settings.spare_other_tasks,
        )


def run_task(run: Run) -> dict[str, Any]:
    """Run the task that the settings name, and return its metrics."""
    return dict(task_module(run.settings.task).run_task(run))


def data_name(data: Config) -> str:
    """A short name for a cohort, for titles and folders."""
    if data.get("path"):
        return Path(data["path"]).expanduser().resolve().name
    return str(data.get("cohort") or data["name"])
