"""The patients between neighbouring subtypes."""

import numpy as np
from matplotlib.axes import Axes

from stratify.evaluation.analyses.subtyping.gaps import PAIRS_DRAWN, Gaps
from stratify.report.style import FAINT, GREY, color, plain

SPAN = (-1.0, 2.0)


def plot_gaps(ax: Axes, gaps: Gaps, count: int = PAIRS_DRAWN) -> Axes:
    """A histogram for each pair of neighbours, the clearest gap first. Other subtypes' patients are grey."""
    labels = []
    rows = zip(gaps.pairs.head(count).itertuples(), gaps.valleys.items(), strict=False)
    for row, (pair, ((first, second), valley)) in enumerate(rows):
        edges = np.linspace(*SPAN, int(np.clip(2.5 * len(valley.codes) ** 0.5, 18, 45)))
        layers = {color(code): valley.codes == code for code in first + second}
        layers[FAINT] = ~np.isin(valley.codes, first + second)
        tops = np.cumsum(
            [np.histogram(valley.positions[layer], edges)[0] for layer in layers.values()], axis=0
        )
        for top, shade in zip(tops[::-1], reversed(layers), strict=True):
            ax.stairs(
                0.85 * top / max(tops.max(), 1) - row, edges, baseline=-row, fill=True, color=shade, lw=0
            )
        ax.axhline(-row, color=GREY, linewidth=0.5)
        verdict = f"gap in {plain(pair.omic, 14)}" if pair.gap else "no clear gap"
        labels.append(f"{plain(pair.first, 14)} | {plain(pair.second, 14)}\n{verdict}")
    ax.set_yticks(0.4 - np.arange(len(labels)), labels)
    ax.set_xticks([0, 1], ["centre of first", "of second"])
    ax.set(xlim=SPAN, ylim=(1 - max(len(labels), 1), 0.95))
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    return ax
