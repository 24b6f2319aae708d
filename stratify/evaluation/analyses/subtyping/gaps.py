"""Which subtypes are separate groups, and which may be slices of a gradient."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stratify.evaluation.analyses.subtyping.study import REALITY, VERDICT, SubtypeStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Blocks, Caution, NamedFigure, Plot, Table, Text
from stratify.evaluation.statistics import SIGNIFICANCE
from stratify.evaluation.statistics.gaps import MAX_DENSITY, Pair, Valley, View, search_gaps
from stratify.evaluation.text import join, subtype_name
from stratify.methods.subtyping.space import centred

MIN_PATIENTS = 20
WHOLE_SHARE = 0.95  # an omic holds calls if this share of its values are whole; filled gaps need not be
MAX_CALL = 10
ALL_OMICS = "all omics"
PAIRS_DRAWN = 8
COLUMNS = ["first", "second", "omic", "density", "p", "p_adjusted", "gap", "separate"]


@dataclass
class Gaps(Analysis[SubtypeStudy]):
    section = REALITY
    paragraph = VERDICT

    pairs: (
        pd.DataFrame
    )  # the neighbours that could be tested, and the pooled ones with a gap; the clearest first
    valleys: dict[Pair, Valley]  # of those rows
    groups: list[list[Any]]  # the tested subtypes, with those together that no gap separates
    subtypes: pd.Index
    only_calls: bool  # whether every omic is of 0/1 or other whole-numbered calls
    sample_clause: str

    @classmethod
    def run(cls, study: SubtypeStudy) -> Self:
        study.announce("Looking for gaps between the subtypes")
        prepared, subtypes = study.prepared_sample, study.labels.cat.categories
        codes = study.sampled.cat.codes.to_numpy(np.int64)
        omics = zip(prepared.omics.items(), prepared.present.T, strict=True)
        calls = {
            name: centred(values, present).cpu()
            for (name, values), present in omics
            if _holds_calls(values, present)
        }
        views = list(_views(study, codes, calls)) if study.has_groups else []
        search = search_gaps(study.scorer.space.distances.square().numpy(), codes, views)
        shown = [pair for pair in search.valleys if pair in search.levels[0] or search.is_gap(pair)]
        shown.sort(key=lambda pair: (not search.is_gap(pair), search.valleys[pair].p))
        valleys, group_of = {pair: search.valleys[pair] for pair in shown}, search.separate_groups(study.k)
        rows = [
            (
                *(" + ".join(map(str, subtypes[list(group)])) for group in pair),
                *(valley.view, valley.density, valley.p, search.adjusted_p(pair), search.is_gap(pair)),
                not set(group_of[list(pair[0])]) & set(group_of[list(pair[1])]),
            )
            for pair, valley in valleys.items()
        ]
        tested = np.unique([code for first, second in search.valleys for code in first + second]).astype(int)
        groups = [list(subtypes[tested[group_of[tested] == group]]) for group in pd.unique(group_of[tested])]
        only_calls = len(calls) == len(prepared.omics)
        return cls(
            pd.DataFrame(rows, columns=COLUMNS), valleys, groups, subtypes, only_calls, study.sample_clause
        )

    @property
    def found(self) -> bool:
        return len(self.groups) > 1

    def metrics(self) -> dict[str, Any]:
        groups = [[str(subtype) for subtype in group] for group in self.groups]
        return {"structure_found": self.found, "separate_groups": groups}

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"gaps": self.pairs}

    def answer(self) -> list[Text]:
        if len(self.subtypes) < 2:
            return []
        if not self.groups:
            return ["With so few patients, whether the subtypes are separate groups cannot be tested."]
        untested = [
            subtype for subtype in self.subtypes if not any(subtype in group for group in self.groups)
        ]
        limits = [f"There are too few patients to test {_named(untested)}."] if untested else []
        if self.only_calls and max(map(len, self.groups)) > 1:
            limits.insert(0, "A single mutation or other call does not count as a gap.")
        if self.found:
            return [_describe_groups(self.groups, len(self.subtypes)), *limits]
        text = (
            "No clear gap separates the subtypes: they may be slices of a gradient rather than separate groups, "
            "and can still be useful as such."
        )
        return [Caution(text), *limits]

    def blocks(self) -> Blocks:
        if self.pairs.empty:
            return []
        drawn = min(len(self.pairs), PAIRS_DRAWN)
        draw = NamedFigure("plot_gaps", gaps=self, count=drawn)
        caption = (
            "Neighbouring subtypes, each in the omic with the clearest gap. Density is that of patients between "
            f"them, relative to the sparser of the two. A gap needs at most {MAX_DENSITY}, and an adjusted p of at "
            f"most {SIGNIFICANCE}. They are separate unless other subtypes link them. Pooled subtypes, "
            "joined by a plus, are listed where they show a gap."
        )
        return [
            Plot(
                "gaps",
                draw,
                "Patients along the line from one subtype to its neighbour. Grey ones are of other subtypes.",
                (3, 0.5 * drawn + 0.4),
            ),
            Table(self.pairs, caption),
        ]

    def methods(self, cited: str) -> str:
        if self.pairs.empty:
            return ""
        return (
            "Neighbouring subtypes, singly and pooled, were tested for a gap by binomial tests of the density "
            f"of patients along their cross-validated linear discriminant{self.sample_clause}, with Bonferroni's "
            "correction over pairs and omics."
        )


def _holds_calls(values: Tensor, present: Tensor) -> bool:
    values = values[:, :: max(1, values.shape[1] // 200)]
    whole = (values == values.round()) & (values.abs() <= MAX_CALL)
    return bool(whole[present].float().mean() >= WHOLE_SHARE)


def _views(study: SubtypeStudy, codes: np.ndarray, calls: dict[str, Tensor]) -> Iterator[View]:
    """Each omic, and all together."""
    space, names, rng = (
        study.scorer.space,
        list(study.prepared.omics),
        np.random.default_rng(study.options.seed),
    )
    subsets = {name: [place] for place, name in enumerate(names)}
    for name, places in (
        subsets | {ALL_OMICS: list(range(len(names)))} if len(names) > 1 else subsets
    ).items():
        present = space.present[:, places].all(1)
        if present.sum() < MIN_PATIENTS:
            continue
        points = study.omic_components[places[0]] if len(places) == 1 else study.components(places)
        # The loadings of a call, in the units of the space: there each omic has a total variance of 1.
        steps = [
            values[present].T
            @ (points / points.square().sum(0))
            * space.grams[place].trace()
            / values.square().sum().clamp(min=1e-30)
            for place in places
            if (values := calls.get(names[place])) is not None
        ]
        loadings = torch.cat([points[:0], *steps])
        yield View(name, points.double().numpy(), codes[present.numpy()], loadings.double().numpy(), rng)


def _describe_groups(groups: list[list[Any]], k: int) -> str:
    alone, chains = (
        [group[0] for group in groups if len(group) == 1],
        [group for group in groups if len(group) > 1],
    )
    if len(alone) == k:
        return "Gaps between the subtypes show that they are separate groups."
    sentences = []
    if alone:
        what = "a separate group" if len(alone) == 1 else "separate groups"
        sentences.append(
            f"{'A gap sets' if len(alone) == 1 else 'Gaps set'} {_named(alone)} apart as {what}."
        )
    if len(chains) == 1:
        ends = "the ends" if len(chains[0]) == 2 else "slices"
        sentences.append(f"No clear gap separates {_named(chains[0])}: they may be {ends} of a gradient.")
    elif chains:
        listed = join((f"({_named(chain)})" for chain in chains), 5)
        sentences.append(f"Gaps lie between {listed}, but no clear one within them: each may be a gradient.")
    return " ".join(sentences)


def _named(subtypes: list[Any]) -> str:
    """'subtypes 1 and 2', or 'Basal and Her2'."""
    if len(subtypes) > 1 and all(subtype_name(subtype) != str(subtype) for subtype in subtypes):
        return f"subtypes {join(subtypes, 20)}"
    return join(map(subtype_name, subtypes))
