import json
from pathlib import Path

import numpy as np
import pytest

from stratify.cli.output import MANIFEST, Output, choose_folder, write_json
from stratify.errors import InputError

NAMES = ["metrics.json", "figures"]


def publish(folder, files, *, overwrite=False, parts=None, **options):
    with Output(folder, names=NAMES, overwrite=overwrite, parts=parts, **options) as output:
        for name, text in files.items():
            (output.staged / name).parent.mkdir(exist_ok=True)
            (output.staged / name).write_text(text)
        output.publish(parts or ())


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != MANIFEST)
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def test_earlier_results_stay_unless_overwrite_is_asked(tmp_path):
    publish(tmp_path, {"metrics.json": "old", "figures/old.svg": "old"})
    with pytest.raises(InputError, match="overwrite=true"):
        publish(tmp_path, {"metrics.json": "new"})
    assert contents(tmp_path) == {"metrics.json": "old", "figures/old.svg": "old"}
    publish(tmp_path, {"metrics.json": "new"}, overwrite=True)
    assert {path.name for path in tmp_path.iterdir()} == {"metrics.json", MANIFEST}
    assert contents(tmp_path) == {"metrics.json": "new"}


def test_overwrite_keeps_the_users_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    publish(tmp_path, {"figures/old.svg": "old"})
    (tmp_path / "figures/mine.svg").write_text("mine")
    publish(tmp_path, {"figures/new.svg": "new"}, overwrite=True)
    assert contents(tmp_path) == {"notes.txt": "mine", "figures/mine.svg": "mine", "figures/new.svg": "new"}


def test_a_users_file_with_one_of_our_names_is_never_replaced(tmp_path):
    (tmp_path / "metrics.json").write_text("mine")
    with pytest.raises(InputError, match="not written by stratify"):
        publish(tmp_path, {"metrics.json": "new"}, overwrite=True)
    assert contents(tmp_path) == {"metrics.json": "mine"}


def test_a_failed_run_leaves_nothing(tmp_path):
    with pytest.raises(RuntimeError), Output(tmp_path / "a/b", names=NAMES, overwrite=False) as output:
        (output.staged / "metrics.json").write_text("half")
        raise RuntimeError
    assert not list(tmp_path.iterdir())


def test_a_failed_overwrite_keeps_the_earlier_results(tmp_path):
    publish(tmp_path, {"metrics.json": "old"})
    with pytest.raises(KeyboardInterrupt), Output(tmp_path, names=NAMES, overwrite=True) as output:
        (output.staged / "metrics.json").write_text("half")
        raise KeyboardInterrupt
    assert contents(tmp_path) == {"metrics.json": "old"}


def test_resumable_work_outlives_a_failure_but_not_a_success(tmp_path):
    with pytest.raises(RuntimeError), Output(tmp_path, names=NAMES, overwrite=False) as output:
        output.resumable.mkdir()
        (output.resumable / "cell").write_text("done")
        raise RuntimeError
    assert list(contents(tmp_path).values()) == ["done"]
    publish(tmp_path, {"metrics.json": "new"})
    assert {path.name for path in tmp_path.iterdir()} == {"metrics.json", MANIFEST}


def test_two_runs_cannot_share_a_folder(tmp_path):
    with Output(tmp_path, names=NAMES, overwrite=False) as first:
        (first.staged / "metrics.json").write_text("first")
        with pytest.raises(InputError, match="Another run"):
            publish(tmp_path, {"metrics.json": "second"}, overwrite=True)
        first.publish()
    assert contents(tmp_path) == {"metrics.json": "first"}


def test_results_cannot_replace_an_input(tmp_path):
    publish(tmp_path, {"figures/a.svg": "old"})
    for path in (tmp_path, tmp_path / "figures", tmp_path / "figures/a.svg"):
        with pytest.raises(InputError, match="an input"):
            publish(tmp_path, {}, overwrite=True, inputs=[path])


def test_a_run_of_parts_may_only_add_to_an_earlier_one(tmp_path):
    publish(tmp_path, {"metrics.json": "a"}, parts=["a"])
    publish(tmp_path, {"metrics.json": "ab"}, parts=["a", "b"])
    with pytest.raises(InputError, match="earlier run"):
        publish(tmp_path, {"metrics.json": "b"}, parts=["b"])
    assert contents(tmp_path) == {"metrics.json": "ab"}


def test_the_default_folder_is_never_one_in_use(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    publish(choose_folder(None, "run"), {"metrics.json": "first"})
    with Output(choose_folder(None, "run"), names=NAMES, overwrite=False) as second:
        assert second.folder.name == "run-2"
        assert choose_folder(None, "run").name == "run-3"


def test_json_is_strict(tmp_path):
    write_json(tmp_path / "m.json", {"p": float("nan"), "hr": [np.float32("inf"), np.int64(2)], 3: np.True_})
    assert json.loads((tmp_path / "m.json").read_text()) == {"p": None, "hr": [None, 2], "3": True}


def test_a_lock_that_cannot_be_deleted_while_open_as_on_windows_fails_no_run(tmp_path, monkeypatch):
    def unlink(path, unlink=Path.unlink, **options):
        if path.name == "lock":
            raise PermissionError(13, "The file is being used by another process", str(path))
        unlink(path, **options)

    monkeypatch.setattr(Path, "unlink", unlink)
    for text in "12":
        publish(tmp_path / "out", {"metrics.json": text}, overwrite=True)
        assert (tmp_path / "out/metrics.json").read_text() == text


def test_a_run_that_opened_the_lock_as_it_was_deleted_does_not_join_the_next(tmp_path, monkeypatch):
    fcntl = pytest.importorskip("fcntl")
    first, late, third = (Output(tmp_path / "out", names=NAMES, overwrite=False) for _ in range(3))

    def hand_over_and_lock(*arguments, flock=fcntl.flock):
        monkeypatch.setattr(fcntl, "flock", flock)
        first.__exit__(None, None, None)
        third.__enter__()
        flock(*arguments)

    first.__enter__()
    monkeypatch.setattr(fcntl, "flock", hand_over_and_lock)
    with pytest.raises(InputError, match="Another run"), late:
        pass
    assert third.staged.is_dir()
    third.__exit__(None, None, None)
