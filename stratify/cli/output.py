"""The output folder: results appear in it all at once, and only our own files are ever replaced."""

import itertools
import json
import math
import shutil
from collections.abc import Collection, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from filelock import FileLock, Timeout

from stratify.errors import InputError

MANIFEST = ".stratify.json"
UNFINISHED = "stratify-unfinished"


class Output:
    """Holds a folder for one run.

    A task writes under `staged`, and `publish` moves that into place. What a task puts under `resumable`
    outlives an interruption, and goes once the results are published.

    `names` are the files and folders that the task may write, and `inputs` the paths that it reads.
    A sweep or benchmark gives the keys of its cells as `parts`. It may add to an earlier run whose finished
    parts are all among them. With `spare_other_tasks`, even `overwrite` replaces no results with other `names`.
    """

    def __init__(
        self,
        folder: Path,
        *,
        names: Collection[str],
        overwrite: bool,
        inputs: Iterable[Path] = (),
        parts: Collection[str] | None = None,
        spare_other_tasks: bool = False,
    ) -> None:
        self.folder = folder
        self.work = folder / UNFINISHED / "work"
        self.staged = self.work / "results"
        self.resumable = folder / UNFINISHED / "resume"
        self._names, self._overwrite, self._inputs, self._parts = names, overwrite, list(inputs), parts
        self._spare_other_tasks = spare_other_tasks

    def check(self) -> None:
        """Refuse a folder in which this run would lose something. It writes nothing."""
        for path in (self.folder, *self.folder.parents):
            if path.exists() and not path.is_dir():
                raise InputError(f"out={self.folder} cannot be a folder, because {path} is a file.")
        self._check_inputs()
        self._check_earlier_results()
        self._check_names_are_free(self._names)

    def __enter__(self) -> Self:
        self.check()
        with ExitStack() as cleanup:
            unfinished = self.work.parent
            created = [path for path in (self.folder, *self.folder.absolute().parents) if not path.exists()]
            cleanup.callback(_remove_empty, [self.resumable, unfinished, *created])
            unfinished.mkdir(parents=True, exist_ok=True)
            try:
                cleanup.enter_context(FileLock(unfinished / "lock", timeout=0))
            except Timeout:
                raise InputError(f"Another run is writing to {self.folder}. Choose another out=.") from None
            cleanup.callback(_remove_held_lock, unfinished / "lock")
            cleanup.callback(shutil.rmtree, self.work, ignore_errors=True)
            shutil.rmtree(self.work, ignore_errors=True)
            self.staged.mkdir(parents=True)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._cleanup.close()

    def publish(self, parts: Collection[str] = ()) -> None:
        """Replace our earlier files with the staged ones, and record which `parts` they cover."""
        self._check_earlier_results()
        new, old = _files_under(self.staged), self._published_files()
        self._check_names_are_free(new)
        # Recorded first, so that the files are known to be ours whenever this stops.
        write_json(self.folder / MANIFEST, {"files": sorted({*old, *new})})
        for name in old:
            (self.folder / name).unlink()
        _remove_empty(self.folder / parent for name in old for parent in Path(name).parents[:-1])
        for name in new:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.staged / name).replace(self.folder / name)
        write_json(self.folder / MANIFEST, {"files": new, "parts": sorted(parts)})
        shutil.rmtree(self.resumable, ignore_errors=True)

    def _published_files(self) -> list[str]:
        """The files that an earlier run listed in the manifest, and that are still inside the folder."""
        listed = read_manifest(self.folder).get("files", [])
        inside = self.folder.resolve()
        paths = {name: self.folder / name for name in listed}
        return [n for n, path in paths.items() if path.is_file() and path.resolve().is_relative_to(inside)]

    def _published_paths(self) -> set[str]:
        """The published files, and the folders that they lie in."""
        return {
            part.as_posix() for name in self._published_files() for part in (Path(name), *Path(name).parents)
        }

    def _check_inputs(self) -> None:
        ours = {(self.folder / name).resolve() for name in (".", *self._published_paths())}
        for path in self._inputs:
            if path.resolve() in ours:
                raise InputError(f"out={self.folder} would write over {path}, an input. Choose another out=.")

    def _check_earlier_results(self) -> None:
        if not self._published_files():
            return
        manifest = read_manifest(self.folder)
        has_same_names = {Path(name).parts[0] for name in manifest["files"]} <= set(self._names)
        if self._spare_other_tasks and not has_same_names:
            raise InputError(
                f"{self.folder} holds the results of another task, which this one never replaces. "
                "Choose another out=."
            )
        adds_to_them = (
            self._parts is not None
            and "parts" in manifest
            and set(manifest["parts"]) <= set(self._parts)
            and has_same_names
        )
        if not (self._overwrite or adds_to_them):
            raise InputError(
                f"{self.folder} holds the results of an earlier run. "
                "Choose another out=, or add overwrite=true to replace them."
            )

    def _check_names_are_free(self, names: Iterable[str]) -> None:
        ours = self._published_paths()
        for name in names:
            path = self.folder / name
            if name not in ours and (path.is_file() or _files_under(path)):
                raise InputError(
                    f"{path} was not written by stratify, and this run needs its name. "
                    "Move it, or choose another out=."
                )


def choose_folder(out: str | None, default_name: str, *, even_if_locked: bool = False) -> Path:
    """The folder that the user named, or else the first one under results/ that is free."""
    if out is not None:
        return Path(out).expanduser()
    names = itertools.chain([default_name], (f"{default_name}-{n}" for n in itertools.count(2)))
    return next(folder for name in names if _is_free(folder := Path("results", name), even_if_locked))


def read_manifest(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / MANIFEST).read_text(encoding="utf-8")))
    except (FileNotFoundError, ValueError):
        return {}


def write_json(path: Path, value: Any) -> None:
    """Write strict JSON, with null for numbers that are not finite. The file appears whole."""
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(json.dumps(_as_strict_json(value), indent=2, allow_nan=False) + "\n", encoding="utf-8")
    partial.replace(path)


def _as_strict_json(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _as_strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_strict_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _is_free(folder: Path, even_if_locked: bool) -> bool:
    """Absent, empty, or left by an interrupted run that the next one can resume."""
    if not folder.exists():
        return True
    if not folder.is_dir() or any(path.name != UNFINISHED for path in folder.iterdir()):
        return False
    if even_if_locked:
        return True
    try:
        with FileLock(folder / UNFINISHED / "lock", timeout=0):
            return True
    except Timeout:
        return False


def _remove_held_lock(path: Path) -> None:
    """After its release the file may be another run's lock, so it goes before.

    filelock starts again if the file that it has locked is gone. Windows deletes no open file, so there filelock
    itself deletes it after the release, unless another run has opened it.
    """
    with suppress(PermissionError):
        path.unlink(missing_ok=True)


def _files_under(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def _remove_empty(folders: Iterable[Path]) -> None:
    for folder in sorted(set(folders), key=lambda path: len(path.absolute().parts), reverse=True):
        with suppress(OSError):
            folder.rmdir()
