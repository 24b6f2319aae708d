import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

SCRIPT = Path(__file__).parents[1] / "scripts" / "speed.py"


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark runs on Linux")
def test_cases_are_compared_sorted_and_skipped(tmp_path, monkeypatch):
    monkeypatch.delenv("STRATIFY_SHARED", raising=False)
    cases = ["stage/(kmeans|distances|fusion)/small", "scfa/risk/acc"]
    options = ["--budget", "0", "--out", tmp_path, "--snfpy", tmp_path / "no-python"]
    subprocess.run([sys.executable, SCRIPT, *cases, *options], check=True)

    table = pd.read_csv(tmp_path / "speed.tsv", sep="\t", index_col="case")
    kmeans, fusion = table.loc["stage/kmeans/small"], table.loc["stage/fusion/small"]
    assert kmeans["peer"] == "scikit-learn"
    assert kmeans["value"] == pytest.approx(kmeans["peer_seconds"] / kmeans["seconds"], rel=0.02)
    assert kmeans["gap"] == pytest.approx(2 / kmeans["value"], rel=0.02)
    assert table["gap"].iloc[0] >= table["gap"].iloc[1]
    assert fusion["status"] == "no peer" and "snfpy skipped" in fusion["notes"]
    assert table.loc["scfa/risk/acc", "status"] == "skipped"
    assert "| stage/kmeans/small |" in (tmp_path / "speed.md").read_text()
