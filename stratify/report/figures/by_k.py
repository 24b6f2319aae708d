"""Pictures of the choice of K."""

from itertools import pairwise

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.ticker import MaxNLocator

from stratify.data.clinical.groups import as_groups
from stratify.report.style import GREY, INK, color, plain

BAR_WIDTH = 0.06  # of the step between two values of K
GAPS = 0.15  # the height between the subtypes of the largest K, against that of all patients


def plot_k_selection(ax: Axes, by_k: pd.DataFrame, chosen: int, scores: pd.Series | None = None) -> Axes:
    """The `scores` by which a method chose K, or without them the silhouette of each K."""
    scores = by_k["silhouette"].astype(float) if scores is None else scores[np.isfinite(scores)]
    ax.plot(scores.index, scores, marker="o", markersize=4, color=INK)
    ax.axvline(chosen, color=GREY, linewidth=0.8, linestyle="--", zorder=0)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    name = plain(scores.name or "score")
    ax.set(xlabel="Number of subtypes, K", ylabel=name[0].upper() + name[1:])
    return ax


def plot_splits(ax: Axes, labels_by_k: pd.DataFrame, labels: pd.Series) -> Axes:
    """How the subtypes split as K grows. Patients flow from bar to bar, in the colours of their `labels`."""
    codes = labels_by_k.apply(lambda column: pd.factorize(column)[0]).to_numpy().T
    colours = as_groups(labels).loc[labels_by_k.index].cat.codes.to_numpy()
    gap, n = GAPS * len(colours) / codes.max(), len(colours)
    places, heights = colours.astype(float), []
    for step, members in enumerate(codes):
        # Each subtype lies where its patients came from, so that few bands cross.
        sizes = np.bincount(members)
        ranks = (np.bincount(members, places + colours / n) / sizes).argsort().argsort()
        heights.append(gap * (ranks[members] - ranks.max() / 2))
        codes[step] = places = ranks[members]
        tops = np.cumsum(np.bincount(places)) + gap * (np.arange(len(sizes)) - ranks.max() / 2)
        ax.bar(step, -np.bincount(places), BAR_WIDTH, tops, color=INK, zorder=2)

    along = np.linspace(0, 1, 16)
    ease, bands, fills = along**2 * (3 - 2 * along), [], []
    for step, (before, after) in enumerate(pairwise(codes)):
        start = np.lexsort((after, colours, before)).argsort() + heights[step]
        end = np.lexsort((before, colours, after)).argsort() + heights[step + 1]
        flows = pd.DataFrame({"start": start, "end": end}).groupby([colours, before, after])
        for (colour, _, _), flow in flows:
            edge = np.column_stack(
                [step + along, flow["start"].min() * (1 - ease) + flow["end"].min() * ease]
            )
            bands.append(np.vstack([edge, (edge + np.array([0, len(flow)]))[::-1]]))
            fills.append(color(colour))
    ax.add_collection(PolyCollection(bands, facecolors=fills, linewidths=0, alpha=0.8))
    ax.set_xticks(range(len(codes)), map(str, labels_by_k.columns))
    ax.set(xlabel="Number of subtypes, K", yticks=[], xlim=(-BAR_WIDTH, len(codes) - 1 + BAR_WIDTH))
    ax.invert_yaxis()
    ax.spines[["left", "bottom"]].set_visible(False)
    return ax
