"""A benchmark as one figure and one page."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from stratify.evaluation.benchmark.summary import ALL_OMICS, by_cohort, name_fixed_ks, summarize
from stratify.evaluation.blocks import Caution, Plot, Table
from stratify.evaluation.text import count, join
from stratify.report.page import Report, Section
from stratify.report.privacy import Redactor
from stratify.report.style import FAINT, INK, color, legend_above, plain

_PANELS = {
    "ari": "ARI against known labels",
    "minus_log10_p": "Survival, \N{MINUS SIGN}log10 p",
    "c_index": "C-index on the test half",
    "balanced_accuracy": "Balanced accuracy",
    "seconds": "Seconds",
}
_HEADINGS = {
    "k": "K",
    "mean_ari": "mean ARI",
    "ari_difference": "less the first method's",
    "ari_difference_se": "paired standard error",
    "median_minus_log10_p": "median -log10 p",
    "mean_capped_minus_log10_p": "mean -log10 p (max 4)",
    "mean_c_index": "mean C",
    "median_c_index": "median C",
    "mean_c_index_clinical": "clinical only",
    "mean_balanced_accuracy": "balanced accuracy",
    "median_seconds": "seconds",
}
_DETAILS = [
    "ari_difference",
    "ari_difference_se",
    "median_minus_log10_p",
    "mean_capped_minus_log10_p",
    "median_c_index",
]
_PANEL_GAP = 0.04


def plot_benchmark(table: pd.DataFrame, ax: Axes) -> None:
    """A panel for each score and a row for each method, with a dot for each cohort and a bar at their mean."""
    scores = _scores(table)
    methods, settings = list(scores["row"].unique()), list(scores["setting"].unique())
    panels = [name for name in _PANELS if scores[name].notna().any()]
    ax.set_axis_off()
    width = (1 + _PANEL_GAP) / len(panels)
    for place, name in enumerate(panels):
        panel = ax.inset_axes((place * width, 0, width - _PANEL_GAP, 1))
        for row, (_, own) in enumerate(scores.groupby("row", sort=False)):
            groups = own.groupby("setting", sort=False)
            for position, (setting, values) in enumerate(groups[name]):
                y = row + 0.8 * ((position + 0.5) / groups.ngroups - 0.5)
                shade = color(settings.index(setting))
                panel.plot(values, [y] * len(values), "o", color=shade, markersize=3.5, alpha=0.6, mew=0)
                panel.plot(values.mean(), y, "|", color=INK, markersize=8, mew=1.4)
            panel.axhline(row + 0.5, color=FAINT, linewidth=0.5)
        panel.set(xlabel=_PANELS[name], ylim=(len(methods) - 0.5, -0.5))
        panel.set_yticks(range(len(methods)), [plain(method, 40) for method in methods])
        panel.tick_params(axis="y", length=0, labelleft=place == 0)
        if name == "seconds":
            _log_axis(panel, scores[name])
        else:
            panel.xaxis.set_major_locator(MaxNLocator(4))
    dots = [Line2D([], [], color=color(place), marker="o", linestyle="") for place in range(len(settings))]
    mean = Line2D([], [], color=INK, marker="|", markersize=8, mew=1.4, linestyle="")
    legend_above(ax, [*dots, mean], [*settings, "mean"], columns=len(settings) + 1)


def readable_summaries(table: pd.DataFrame, *, brief: bool = False) -> dict[str, pd.DataFrame]:
    """The summaries of subtyping, risk and classifiers, with short headings. `brief` ones fit a terminal."""
    summary = summarize(table)
    if brief:
        pooled = summary["k"].str.contains(" ").any()
        summary = summary[~(summary["k"].str.isdigit() & pooled)].drop(columns=_DETAILS)
    uninformative = {"omics": ALL_OMICS, "k": "", "tests": 0, "failed": 0}
    parts = {}
    titles = summary["k"].eq("").map({False: "Subtypes", True: "Risk"})
    for title, part in summary.groupby(
        titles.mask(summary["mean_balanced_accuracy"].notna(), "Classifiers"), sort=False
    ):
        part = part.drop(
            columns=[name for name, value in uninformative.items() if part[name].eq(value).all()]
        )
        if part["significant"].dropna().mod(1).eq(0).all():
            part = part.astype({"significant": "Int64"})
        parts[str(title)] = part.dropna(axis="columns", how="all").rename(columns=_HEADINGS)
    return parts


def caveats(table: pd.DataFrame) -> list[str]:
    """What qualifies the scores of particular cohorts."""
    pairs = table[["cohort", "caveat"]].dropna().drop_duplicates()
    return [f"{cohort}: {caveat}" for cohort, caveat in pairs.to_numpy()]


def benchmark_report(table: pd.DataFrame, settings: Mapping[str, Any] | None = None) -> Report:
    """The page for a tidy table in which at least one cell has a result."""
    messages = {name: table[name].map(Redactor().message, na_action="ignore") for name in ("caveat", "error")}
    table = table.assign(**messages)
    scores, failed = _scores(table), table[table["error"].notna()]
    n_settings = scores.groupby("row")["setting"].nunique().max()
    size = (
        1.8 * sum(scores[name].notna().any() for name in _PANELS),
        scores["row"].nunique() * 0.13 * (n_settings + 1),
    )
    caption = "Each dot is a cohort at one K, averaged over seeds and splits."
    figure = Plot("benchmark", partial(plot_benchmark, table), caption, (size[0], max(size[1], 0.8)))
    summaries = [Table(part, title, len(part)) for title, part in readable_summaries(table).items()]
    answer: list[str | Caution] = [
        f"This compares {count(table['method'].nunique(), 'method')} on "
        f"{count(table['cohort'].nunique(), 'cohort')}: {join(table['cohort'].unique(), 12)}."
    ]
    answer += map(Caution, caveats(table))
    if len(failed):
        answer.append(
            Caution(f"{len(failed):,} of {count(len(table), 'cell')} failed, and count in no mean.")
        )
    if scores.groupby(["setting", "row"])["cohort"].nunique().groupby("setting").nunique().max() > 1:
        answer.append(
            Caution("Not every method has a result on every cohort. Compare those cohort by cohort.")
        )
    failures = failed[["method", "cohort", "omics", "k", "seed", "split", "error"]].dropna(axis=1, how="all")
    return Report(
        title="Benchmark",
        answer=answer,
        sections=[
            Section("Summary", [figure, *summaries]),
            Section("Cohort by cohort", [_cohort_table(table, name) for name in _PANELS]),
            Section("Failed cells", [Table(failures)]),
        ],
        methods=(
            "Subtypes are scored by the adjusted Rand index (ARI) against known labels and by a permutation "
            "log-rank test. K = all_labels is the number of known labels, and K = labels the same but at most 5. "
            "Risk models are fitted on "
            "half of the patients, and scored on the other half by Harrell's C and the score test of a Cox "
            "regression. Classifiers are scored on such halves by balanced accuracy. "
            "A test is significant at p < 0.05, with no correction for the number of tests; with "
            "several seeds or splits it counts by the share of them that is significant."
        ),
        settings=settings,
    )


def _scores(table: pd.DataFrame) -> pd.DataFrame:
    """The cohorts' scores, with the figure's row and colour for each."""
    scores = by_cohort(table[table["error"].isna()])
    fixed = name_fixed_ks(scores["k"][scores["k"].str.isdigit()])
    names = {
        "auto": "own K",
        "labels": "K = known labels",
        "all_labels": "K = all known labels",
        "": "half splits",
    }
    subset = (", " + scores["omics"]).where(scores["omics"] != ALL_OMICS, "")
    return scores.assign(row=scores["method"] + subset, setting=scores["k"].map(names).fillna(f"K = {fixed}"))


def _cohort_table(table: pd.DataFrame, score: str) -> Table:
    scores = _scores(table).dropna(subset=score)
    wide = scores.pivot_table(index=["k", "row"], columns="cohort", values=score, sort=False)
    return Table(wide.rename_axis(index=["K", "method"]), _PANELS[score], max_rows=len(wide), folded=True)


def _log_axis(panel: Axes, seconds: pd.Series) -> None:
    # The limits span a factor of 16 at least, so that a labelled tick always falls between them.
    panel.set(xscale="log", xlim=(seconds.min() / 4, seconds.max() * 4))
    panel.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    panel.xaxis.set_minor_formatter(NullFormatter())
