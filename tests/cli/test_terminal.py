"""Progress in a log, and what a command loads."""

import subprocess
import sys
import time

import pytest

from stratify.cli.terminal import Terminal


def test_a_long_step_breaks_the_silence_of_a_log_until_it_ends(monkeypatch, capsys):
    monkeypatch.setattr("stratify.cli.terminal.MAX_SILENCE", 0.01)
    log, give_up = "", time.monotonic() + 60
    with Terminal().step("Fitting") as say:
        say("fold [2]")
        while log.count("Fitting: fold [2] (") < 2 and time.monotonic() < give_up:
            time.sleep(0.01)
            log += capsys.readouterr().err
    assert log.startswith("Fitting\n")
    assert log.count(" s so far)\n") >= 2
    capsys.readouterr()
    time.sleep(0.05)
    assert capsys.readouterr().err == ""


def test_a_short_step_takes_one_line_of_a_log(capsys):
    with Terminal().step("Fitting") as say:
        say("fold 1")
    assert capsys.readouterr().err == "Fitting\n"


def loaded_by(*words):
    code = "import sys; from stratify.cli.main import main; assert not main(); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines()[-1].split())


@pytest.mark.usefixtures("no_figures")
def test_predict_and_inspect_load_only_what_they_use(cli, cohort, folder):
    cli("data=folder", f"data.path={folder}", "method=icluf", "k=3", "out=fit", *cli.quick)
    cli.write_cohort(cohort.select(cohort.patients[:1]), "one", clinical=False)
    slow = {"matplotlib", "lifelines", "pytorch_lightning", "sympy", "jinja2"}
    predict = loaded_by("task=predict", "model=fit/model", "data=folder", "data.path=one", "out=new")
    assert "sklearn" in predict
    assert not predict & slow
    assert not loaded_by("task=inspect", "data=demo") & (slow | {"sklearn", "scipy.stats"})
