import numpy as np
import pandas as pd
import pytest
import torch

from stratify.data.cohort import Cohort
from stratify.data.synthetic import make_cohort
from stratify.errors import InputError
from stratify.evaluation.benchmark.files import read_split, read_tool_labels
from stratify.evaluation.benchmark.scores import cox_score_p, half_splits, known_k
from stratify.evaluation.benchmark.summary import summarize, tidy_table


@pytest.fixture(scope="module")
def cohort():
    return make_cohort(41, 7, n_features=(10,))


def test_the_score_test_agrees_with_r():
    # summary(survival::coxph(Surv(time, event) ~ score))$sctest["pvalue"], with Efron's ties
    score = torch.tensor([0.3, -1.2, 2.0, 0.7, -0.4, 1.1, -2.1, 0.0, 0.9, -0.8], dtype=torch.float64)
    time = torch.tensor([5.0, 9, 2, 2, 7, 5, 9, 4, 3, 8], dtype=torch.float64)
    event = torch.tensor([1, 0, 1, 1, 1, 1, 1, 0, 0, 1]).bool()
    assert cox_score_p(score, time, event) == pytest.approx(0.00688928173203, rel=1e-6)
    assert cox_score_p(torch.ones_like(score), time, event) == 1


def test_known_k_is_at_most_five(cohort):
    assert known_k(cohort) == 5 < known_k(cohort, None)
    assert known_k(cohort.where({"label": ["type 1", "type 2"]})) == 2
    assert known_k(cohort.where({"label": "type 1"})) is None


def test_half_splits_balance_events_and_leave_out_unusable_follow_up(cohort):
    clinical = cohort.clinical.assign(time=cohort.clinical["time"].mask(cohort.patients == "P01", 0))
    splits = half_splits(cohort.with_clinical(clinical), 6, seed=0)
    assert "P01" not in splits.index and (splits.sum() == 20).all() and not splits.T.duplicated().any()
    events = clinical["event"][splits.index]
    assert (splits.mul(events, axis=0).sum() - events.sum() / 2).abs().max() <= 0.5
    assert half_splits(cohort.with_clinical(clinical), 2, seed=0).equals(splits[[0, 1]])


def test_label_columns_name_their_tool_k_and_seed(cohort, tmp_path):
    (tmp_path / "l.csv").write_text(
        "id,a_b_k12_seed3,c_auto,D,event\nP02,x,1,NA,1\nP01,y,2,1,2\nelse,z,3,2,1\n"
    )
    columns = read_tool_labels(tmp_path / "l.csv", cohort)
    expected = [("a_b", 12, 3), ("c", "auto", None), ("D", "auto", None), ("event", "auto", None)]
    assert [(column.tool, column.k, column.seed) for column in columns] == expected
    assert columns[0].labels.dropna().to_dict() == {"P01": "y", "P02": "x"}
    assert columns[2].labels.dropna().to_dict() == {"P01": 1}


def test_row_numbers_are_not_taken_for_numeric_ids(cohort, tmp_path):
    numbered = Cohort({"mrna": cohort.omics["mrna"][:3].set_axis(["1", "2", "3"])})
    (tmp_path / "l.csv").write_text('"",patient,Label\n1,3,c\n2,1,a\n3,2,b\n')
    (column,) = read_tool_labels(tmp_path / "l.csv", numbered)
    assert (column.tool, column.labels.to_dict()) == ("Label", {"1": "a", "2": "b", "3": "c"})


@pytest.mark.parametrize(
    ("text", "split", "message"),
    [
        ("id,s\nP01,1\nP02,0\n", 0, "train or test"),
        ("id,s\nP01,train\nP02,test\n", 1, "only 1 split"),
        ("P01,train\nP02,test\nP03,train\n", 0, "row of column names"),
        ("id,s,s\nP01,train,test\nP02,test,train\n", 0, "repeats the column"),
        ("id,s\nQ01,train\nQ02,test\n", 0, "shares no patient"),
        ("id,s\nP01,train\nP01,test\n", 0, "duplicate patient ids"),
    ],
)
def test_a_bad_split_file_is_named(cohort, tmp_path, text, split, message):
    (tmp_path / "splits.csv").write_text(text)
    with pytest.raises(InputError, match=f"splits.csv.*{message}"):
        read_split(tmp_path / "splits.csv", cohort, split)


def test_every_cohort_counts_once_in_a_summary():
    cells = [
        ("a", 2, 0.2, 1e-6),
        ("a", 2, 0.4, 1e-2),
        ("a", 2, 0.6, 1e-1),
        ("b", 2, 0.0, 1),
        ("a", 3, np.nan, 1e-3),
    ]
    rows = [
        {"method": "m", "cohort": cohort, "k": k, "ari": ari, "logrank_p": p} for cohort, k, ari, p in cells
    ]
    summary = summarize(tidy_table([*rows, {"method": "m", "cohort": "b", "k": 3, "error": "no"}])).set_index(
        "k"
    )
    expected = {
        "mean_ari": [0.2, np.nan, 0.2],
        "cohorts": [2, 1, 2],
        "tests": [2, 1, 3],
        "significant": [2 / 3, 1, 5 / 3],
        "median_minus_log10_p": [1.5, 3, 3],
        "mean_capped_minus_log10_p": [7 / 6, 3, 16 / 9],
        "failed": [0, 1, 1],
    }
    expected = pd.DataFrame(expected, pd.Index(["2", "3", "2, 3"], name="k"))
    pd.testing.assert_frame_equal(summary[list(expected)], expected, check_dtype=False)


def test_differences_in_ari_are_paired_by_cohort():
    aris = {"first": [0.1, 0.5, 0.9, 0.3], "second": [0.2, 0.7, 0.9]}
    rows = [
        {"method": method, "cohort": cohort, "k": "auto", "ari": ari}
        for method, values in aris.items()
        for cohort, ari in zip("abcd", values, strict=False)
    ]
    summary = summarize(tidy_table(rows)).set_index("method")[["ari_difference", "ari_difference_se"]]
    assert (
        summary.loc["second"].tolist() == pytest.approx([0.1, 0.1 / 3**0.5])
        and summary.loc["first"].isna().all()
    )
