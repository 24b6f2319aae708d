"""How often the evidence for subtypes is right: the figures in docs/real-subtypes.md and docs/subtype-biology.md.

python scripts/evidence_accuracy.py gradients|other_labels|gaps|pathways [--seeds N], with $STRATIFY_SHARED set.
"""

import argparse
import runpy
from collections.abc import Callable

import numpy as np
import pandas as pd
from cohorts import labels_of, read, shared_folder
from gradients import GRADIENTS
from sklearn.cluster import AgglomerativeClustering, KMeans

import stratify
from stratify.data.cohort import Cohort
from stratify.data.io.gene_sets import set_title
from stratify.data.prepare.prepared import Prepared
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.evaluation.analyses.subtyping.gaps import Gaps
from stratify.evaluation.analyses.subtyping.pathways import Pathways
from stratify.evaluation.analyses.subtyping.study import SubtypeStudy
from stratify.evaluation.statistics import SIGNIFICANCE
from stratify.evaluation.subtypes import EvidenceOptions, make_study
from stratify.evaluation.summary import align_labels
from stratify.methods.subtyping.space import Space

WITH_GROUPS = ["esca", "kidney", "uvm", "brca_jive", "medulloblastoma_kool", "tcga_gbmlgg", "demo"]
WITH_PATHWAYS = {"brca": "Basal", "stomach_acrg": "MSS/EMT", "tcga_stad": "EBV"}


def kinds() -> dict[str, Callable]:
    """The generators of cohorts without subtypes."""
    shared = runpy.run_path(str(shared_folder() / "continua.py"))["KINDS"]
    return shared | GRADIENTS


def study(prepared: Prepared, labels: object) -> SubtypeStudy:
    return make_study(
        prepared.cohort, align_labels(prepared.cohort, labels), None, prepared, EvidenceOptions()
    )


def default_gaps(cohort: Cohort) -> Gaps:
    model = stratify.Stratifier().fit(cohort)
    return Gaps.run(study(model.prepare(cohort), model.labels_))


def gradients(seeds: int) -> pd.DataFrame:
    """In how many cohorts the default method's subtypes are said to have a gap."""
    rows = {}
    for name, generate in kinds().items():
        count = seeds // 5 if "1,000" in name else seeds
        found = [default_gaps(Cohort(generate(np.random.default_rng(seed)))).found for seed in range(count)]
        rows[name] = {"cohorts": count, "claims": sum(found)}
    return pd.DataFrame(rows).T


def gaps_of_other_labels(cohort: Cohort) -> dict[str, bool]:
    prepared = Preprocessor().fit_transform(cohort)
    points = Space.of(prepared).components(30).numpy()
    labels = {f"k-means {k}": KMeans(k, n_init=3, random_state=0).fit_predict(points) for k in (2, 4, 8)}
    labels["Ward 3"] = AgglomerativeClustering(3).fit_predict(points)
    labels["ends and middle"] = pd.qcut(points[:, 0], 3, labels=False, duplicates="drop") % 2
    return {name: Gaps.run(study(prepared, codes)).found for name, codes in labels.items()}


def other_labels(seeds: int) -> pd.DataFrame:
    """The same for other tools' labels."""
    return pd.DataFrame(
        {
            name: pd.DataFrame(
                gaps_of_other_labels(Cohort(generate(np.random.default_rng(seed)))) for seed in range(seeds)
            ).sum()
            for name, generate in kinds().items()
            if "1,000" not in name
        }
    ).T


def gaps(seeds: int) -> pd.DataFrame:
    results = {name: default_gaps(read(name)) for name in WITH_GROUPS}
    return pd.DataFrame(
        {
            name: {
                "groups": result.groups,
                "found": result.found,
                "p_adjusted": result.pairs["p_adjusted"][0],
            }
            for name, result in results.items()
        }
    ).T


def pathways(seeds: int) -> pd.DataFrame:
    """The top sets of a published subtype, and in how many shuffles of the labels any set is significant."""
    rows, rng = {}, np.random.default_rng(0)
    for name, subtype in WITH_PATHWAYS.items():
        labels = labels_of(cohort := read(name))
        prepared = Preprocessor().fit_transform(cohort.select(labels.index))
        shuffles = [rng.permutation(labels) for _ in range(seeds)]
        real, *shuffled = (
            found.table for codes in (labels, *shuffles) if (found := Pathways.run(study(prepared, codes)))
        )
        sets = (
            real.loc[(real["subtype"] == subtype) & (real["omic"] == "mrna"), "gene_set"]
            .map(set_title)
            .tolist()
        )
        claims = sum(table["p_adjusted"].min() < SIGNIFICANCE for table in shuffled)
        rows[f"{name}, {subtype}"] = {"highest": sets[:3], "lowest": sets[-1], "shuffles with a set": claims}
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    studies = {run.__name__: run for run in (gradients, other_labels, gaps, pathways)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--seeds", type=int, default=50)
    arguments = parser.parse_args()
    print(studies[arguments.study](arguments.seeds).to_string())
