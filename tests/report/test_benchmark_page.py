from stratify.evaluation.benchmark.summary import tidy_table
from stratify.report.benchmark import benchmark_report

ROWS = [
    {
        "method": "<script>$x$",
        "cohort": "a",
        "k": 2,
        "ari": 0.5,
        "seconds": 1.0,
        "caveat": "It is optimistic.",
    },
    {"method": "<script>$x$", "cohort": "b", "k": 2, "ari": 0.1, "seconds": 2.0},
    {"method": "other", "cohort": "a", "k": 2, "ari": 0.3},
    {"method": "other", "cohort": "b", "k": 2, "error": "It <b>broke</b>."},
]


def test_the_page_keeps_names_as_text_and_says_what_limits_the_comparison():
    report = benchmark_report(tidy_table(ROWS))
    assert "<script>$x$" not in report.html and "It &lt;b&gt;broke" in report.html
    assert b"&lt;script&gt;$x$" in report.figures["benchmark.svg"]
    for caution in (
        "a: It is optimistic.",
        "1 of 4 cells failed",
        "Not every method has a result on every cohort",
    ):
        assert caution in report.html


def test_only_the_scores_that_exist_get_a_panel():
    risk = {"method": "cox", "cohort": "a", "split": 0, "c_index": 0.7}
    figure = benchmark_report(tidy_table([risk])).figures["benchmark.svg"]
    assert b"C-index" in figure and b"ARI" not in figure and b"Seconds" not in figure
