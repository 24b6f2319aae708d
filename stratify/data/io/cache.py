"""Downloads, and the folder where named data sets are kept in binary form."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import platformdirs
import pyarrow as pa
import pyarrow.feather
from filelock import FileLock
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn

from stratify.errors import InputError

Tables = dict[str, pd.DataFrame]


def cache_folder() -> Path:
    return Path(os.environ.get("STRATIFY_CACHE") or platformdirs.user_cache_dir("stratify")).expanduser()


def cached(name: str, build: Callable[[Path], Tables]) -> Tables:
    """Load tables from the cache, calling `build(scratch_folder)` the first time.

    An entry appears by one rename, so an interrupted run leaves none, and a second run waits for the first.
    """
    folder = cache_folder() / name
    if not folder.is_dir():
        scratch = folder.with_name(f"{name}.partial")
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_name(f"{name}.lock")):
                if not folder.is_dir():
                    _fill(folder, scratch, build)
        except OSError as error:
            raise InputError(
                f"Cannot write to the cache {folder.parent} ({error}). Set STRATIFY_CACHE to another folder."
            ) from None
    try:
        return {table: _load(folder, table) for table in (folder / "tables.txt").read_text().split()}
    except (OSError, ValueError, EOFError, pa.ArrowException) as error:
        raise InputError(
            f"The cache {folder} is damaged ({error}). Delete that folder and run again."
        ) from None


def _fill(folder: Path, scratch: Path, build: Callable[[Path], Tables]) -> None:
    shutil.rmtree(scratch, ignore_errors=True)
    (entry := scratch / "entry").mkdir(parents=True)
    try:
        tables = build(scratch)
        for name, table in tables.items():
            if all(dtype == np.float32 for dtype in table.dtypes):
                labels = {"index": table.index.to_numpy(str), "columns": table.columns.to_numpy(str)}
                np.savez_compressed(entry / f"{name}.npz", allow_pickle=False, **labels)
                np.save(entry / f"{name}.npy", np.ascontiguousarray(table))
            else:
                pyarrow.feather.write_feather(pa.Table.from_pandas(table), entry / f"{name}.feather")
        (entry / "tables.txt").write_text("\n".join(tables))
        entry.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _load(folder: Path, name: str) -> pd.DataFrame:
    if (folder / f"{name}.feather").exists():
        return pyarrow.feather.read_feather(folder / f"{name}.feather")
    with np.load(folder / f"{name}.npz") as labels:
        return pd.DataFrame(np.load(folder / f"{name}.npy"), labels["index"], labels["columns"], copy=False)


class DownloadBar:
    """A rich progress bar with the methods that pooch calls."""

    def __init__(self, progress: Progress, description: str) -> None:
        self.progress, self.task = progress, progress.add_task(description, total=None)
        self.total: int | None = None

    def update(self, n_bytes: int) -> None:
        self.progress.update(self.task, total=self.total or None, advance=n_bytes)

    def reset(self) -> None:
        self.progress.reset(self.task)

    def close(self) -> None:
        self.progress.refresh()


@contextmanager
def download_bar(description: str) -> Iterator[DownloadBar]:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), DownloadColumn()
    with Progress(*columns, console=Console(stderr=True)) as progress:
        yield DownloadBar(progress, f"Downloading {description}")


def download(url: str, path: Path) -> Path:
    import pooch
    import requests

    try:
        with download_bar(path.name) as bar:
            pooch.HTTPDownloader(progressbar=bar, chunk_size=1 << 16)(url, str(path), None)
    except requests.RequestException as error:
        raise InputError(
            f"Could not download {url} ({type(error).__name__}). Check the network or proxy and run again, "
            f"or copy {cache_folder()} from a machine where it worked."
        ) from None
    return path


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_hash(path: Path, found: str, expected: str) -> None:
    if found != expected:
        raise InputError(
            f"The download of {path.name} has the hash {found}, not {expected}, and was discarded. "
            "Run again; if it recurs, a proxy or mirror is changing the file."
        )
