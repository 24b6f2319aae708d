"""Tables as files, against pandas' own writer and reader."""

import numpy as np
import pandas as pd
import pytest

from stratify.report.tables import LARGE_TABLE, write_table


def mixed(n):
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=n) * 10.0 ** rng.integers(-30, 30, n)
    numbers[:5] = np.nan, np.inf, -np.inf, 1, 0
    columns = {
        "double": numbers,
        "single": numbers.astype(np.float32),
        "whole": rng.integers(-5, 5, n),
        "gaps": pd.array(rng.choice([1, 2, None], n), "Int64"),
        "flag": numbers > 0,
        'a "text"': rng.choice(["é", 'say "x"', "a,b", "", None], n),
        "level": pd.Categorical(rng.choice(["low", "high", None], n)),
        "subtype": pd.Categorical(rng.integers(1, 4, n)),
        "any": rng.choice(np.array([-1.5, 2, True, "x", np.nan], object), n),
    }
    return pd.DataFrame(columns, pd.Index([f"P{i}" for i in range(n)], name="patient"))


@pytest.mark.parametrize("rows", [0, 50])
def test_a_small_table_is_spelled_as_pandas_does(tmp_path, rows):
    table = mixed(50).head(rows)
    write_table(table, tmp_path / "t")
    assert (tmp_path / "t").read_bytes().decode() == table.to_csv(sep="\t", lineterminator="\n")


def test_a_large_table_holds_the_same_values(tmp_path):
    table = mixed(LARGE_TABLE // 5)
    write_table(table, tmp_path / "ours")
    table.to_csv(tmp_path / "theirs", sep="\t")
    read = (
        pd.read_csv(tmp_path / name, sep="\t", float_precision="round_trip") for name in ("ours", "theirs")
    )
    pd.testing.assert_frame_equal(*read, check_exact=True)


def test_a_lone_column_keeps_its_empty_rows(tmp_path):
    write_table(pd.DataFrame({"note": ["a", "", None, "b"]}), tmp_path / "t")
    assert pd.read_csv(tmp_path / "t", sep="\t")["note"].isna().tolist() == [False, True, True, False]
