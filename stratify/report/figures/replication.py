"""How well a new cohort shows a model's subtypes."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from stratify.report.style import FAINT, INK, plain


def plot_replication(ax: Axes, table: pd.DataFrame, measure: str, label: str) -> Axes:
    """Each subtype's `correlation` or `in_group`, over a bar for what shuffled profiles reach."""
    places = np.arange(len(table))
    ax.barh(places, table[f"{measure}_null"], height=0.6, color=FAINT)
    ax.plot(table[measure], places, "o", color=INK, clip_on=False)
    ax.set_yticks(places, [plain(subtype) for subtype in table.index])
    ax.set(xlim=(min(0, table[measure].min()), 1), ylim=(len(table) - 0.5, -0.5))
    ax.set(xlabel=label, ylabel="Subtype")
    return ax
