"""The figures of docs/validation.md. STRATIFY_SHARED names the folder with cohorts/ and benchmark/.

python scripts/transfer_accuracy.py [pairs | halves | stops]
"""

import argparse
from collections.abc import Callable, Iterator
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd
from cohorts import folders, read

import stratify
from stratify.data.cohort import Cohort
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.errors import InputError
from stratify.evaluation.analyses.subtyping.replication import Replication
from stratify.evaluation.options import EvidenceOptions
from stratify.evaluation.subtypes import make_study
from stratify.evaluation.summary import align_labels, known_labels

Rows = Iterator[dict[str, Any]]

# Each cohort's labels are PAM50's. The last two hold z-scores.
BREAST = ("brca", "breast_expo", "metabric", "tcga_brca")
SEQUENCED = ("brca", "cptac_ucec")
ARRAYS = ("breast_expo", "breast_gse3143", "colon_gse17538", "glioma_freije", "medulloblastoma_kool")
HALVED = (
    "brca_jive",
    "breast_expo",
    "kidney",
    "metabric",
    "sarc",
    "stomach_acrg",
    "tcga_blca",
    "tcga_gbmlgg",
    "tcga_ov",
    "tcga_stad",
    "tcga_thca",
)
MIN_SUBTYPE, MAX_NEW, SHUFFLES = 15, 100, 3


def is_refused(prepare: Callable[..., object], cohort: Cohort, **options: Any) -> bool:
    try:
        prepare(cohort, **options)
    except InputError:
        return True
    return False


def replicates(model: Any, cohort: Cohort, standardize: Any) -> bool | None:
    prepared = model.prepare(cohort, standardize=standardize)
    calls = align_labels(cohort, model.predict(prepared))
    result = Replication.run(make_study(cohort, calls, model, prepared, EvidenceOptions()))
    return result.replicates if result else None


def shuffled(cohort: Cohort, seed: int = 0) -> Cohort:
    rng = np.random.default_rng(seed)
    return Cohort(
        {name: table.set_axis(rng.permutation(table.columns), axis=1) for name, table in cohort.omics.items()}
    )


def by_subtype(cohort: Cohort) -> list[Cohort]:
    if (labels := known_labels(cohort)) is None:
        return []
    groups = labels.groupby(labels, observed=True).groups.values()
    return [cohort.select(patients[:MAX_NEW]) for patients in groups if len(patients) >= MIN_SUBTYPE]


def halves_of(cohort: Cohort) -> tuple[Cohort, Cohort]:
    order = cohort.patients[np.random.default_rng(0).permutation(len(cohort))]
    return cohort.select(order[::2]), cohort.select(order[1::2])


def pairs() -> Rows:
    """PAM50 learned in one cohort and called in another."""
    models = {name: stratify.SubtypeClassifier().fit(read(name)) for name in BREAST}
    for trained, name in permutations(BREAST, 2):
        model, new = models[trained], read(name).select_omics(["mrna"])
        assert new.clinical is not None
        labels = new.clinical["label"].astype(str)
        labels = labels[labels.isin(model.subtypes_)]
        for standardize in (False, "patient", True):
            row: dict[str, Any] = {"trained": trained, "new": name, "standardize": standardize}
            if not is_refused(model.prepare, new, standardize=standardize):
                calls = model.predict(new, standardize=standardize)[labels.index].astype(str)
                row["balanced accuracy"] = (calls == labels).groupby(labels).mean().mean()
                row["basal found"] = (calls[labels == "Basal"] == "Basal").mean()
                row["others called basal"] = (calls[labels != "Basal"] == "Basal").mean()
                row["replicates"] = replicates(model, new, standardize)
                if standardize:
                    row["shuffles that do"] = sum(
                        bool(replicates(model, shuffled(new, seed), standardize)) for seed in range(SHUFFLES)
                    )
            yield row


def halves() -> Rows:
    """Labels learned in one half of a cohort. The other half is given whole, shuffled, and subtype by subtype."""
    for name in HALVED:
        train, new = halves_of(read(name))
        model, subtypes = stratify.SubtypeClassifier().fit(train), by_subtype(new)
        yield {
            "cohort": name,
            "replicates": replicates(model, new, False),
            "shuffles that do": sum(
                bool(replicates(model, shuffled(new, seed), True)) for seed in range(SHUFFLES)
            ),
            "whole refused": is_refused(model.prepare, new, standardize=True),
            "subtypes": len(subtypes),
            "refused": sum(is_refused(model.prepare, part, standardize=True) for part in subtypes),
        }


def stops() -> Rows:
    """How often preparation refuses new patients, with standardize off."""

    def tried(case: str, train: Cohort, batches: list[Cohort]) -> Rows:
        transform = Preprocessor().fit_transform(train).preprocessor.transform
        yield from ({"case": case, "refused": is_refused(transform, batch)} for batch in batches)

    for name in folders():
        train, new = halves_of(read(name))
        yield from tried("held-out half", train, [new])
        yield from tried("one subtype", train, by_subtype(new))
        yield from tried("one patient", train, [new.select([patient]) for patient in new.patients[:30]])
    cancers = by_subtype(read("pancan"))
    for train in cancers:
        yield from tried("another cancer", train, [other for other in cancers if other is not train])
    for trained, others in ((SEQUENCED, ARRAYS), (ARRAYS, SEQUENCED)):
        for name in trained:
            batches = [read(other).select_omics(["mrna"]) for other in others]
            yield from tried("arrays and sequencing", read(name).select_omics(["mrna"]), batches)


if __name__ == "__main__":
    parts = {"pairs": pairs, "halves": halves, "stops": stops}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts, nargs="?", default="pairs")
    table = pd.DataFrame(parts[part := parser.parse_args().part]())
    if part == "stops":
        table = table.groupby("case", sort=False)["refused"].agg(tried="size", refused="sum").reset_index()
    print(table.round(3).to_string(index=False, na_rep="-"))
