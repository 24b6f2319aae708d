"""One job of a benchmark: the cells of one method, or of one label file, on one cohort."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from stratify.cli.cohorts import load_cohort
from stratify.cli.estimators import build_estimator
from stratify.cli.failures import describe_failure
from stratify.cli.jobs.runner import Cell, Rows
from stratify.cli.settings.schema import Config
from stratify.data.datasets import BRCA_CAVEAT
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.evaluation.benchmark.files import read_split, read_tool_labels
from stratify.evaluation.benchmark.scores import (
    half_splits,
    known_k,
    score_classifier,
    score_risk_model,
    score_subtyper,
)
from stratify.evaluation.benchmark.summary import ALL_OMICS
from stratify.evaluation.classification import class_folds
from stratify.evaluation.summary import Scorer
from stratify.methods.classifier import SubtypeClassifier
from stratify.methods.cross_fitting import screened
from stratify.methods.subtyping.subtyper import Subtyper


def run_cells(config: Config, cells: Sequence[Cell], device: str) -> Iterator[Rows]:
    job = _BenchmarkJob(config, device)
    return map(job.tool_rows if "labels" in config else job.method_rows, cells)


class _BenchmarkJob:
    """Reads the cohort once for all cells. A cell has a row for each set of omics, or for each tool."""

    def __init__(self, config: Config, device: str) -> None:
        self.config, self.device = config, device
        whole = load_cohort(config["data"])
        self.cohorts = {ALL_OMICS: whole}
        if config.get("each_omic") and len(whole.omics) > 1:
            self.cohorts |= {name: whole.select_omics([name]) for name in whole.omics}
        self.tools = read_tool_labels(Path(config["labels"]), whole) if "labels" in config else []
        self.known_ks = {"labels": known_k(whole), "all_labels": known_k(whole, None)}
        self.scorer = cache(self._scorer)
        self.screened = cache(lambda: screened(whole))
        self.caveat = BRCA_CAVEAT if BRCA_CAVEAT in whole.notes else None

    def method_rows(self, cell: Cell) -> Rows:
        if self._k(cell) is None:
            return []
        return [
            self._row({**cell, "omics": omics}, partial(self._score, cell, omics)) for omics in self.cohorts
        ]

    def tool_rows(self, cell: Cell) -> Rows:
        rows = []
        for column in self.tools:
            if column.k == self._k(cell):
                name = self.config["label_names"].get(column.tool, f"{column.tool} (file)")
                identity = {**cell, "method": str(name), "seed": column.seed}
                rows.append(self._row(identity, partial(self.scorer(ALL_OMICS), column.labels)))
        return rows

    def _row(self, identity: dict[str, Any], score: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """The columns that identify a row, with its scores or its error."""
        try:
            scores = score()
        except Exception as error:
            return {**identity, "error": describe_failure(error)}
        scores |= {"patients": scores["n_patients"], "subtypes": scores.get("k")}
        uses_labels = "ari" in scores or "balanced_accuracy" in scores
        scores["caveat"] = (self.caveat if uses_labels else None) or scores.get("caveat")
        return scores | identity

    def _scorer(self, omics: str) -> Scorer:
        preprocessor = Preprocessor(adjust=self.config["data"]["adjust"])
        return Scorer(self.cohorts[omics], prepared=preprocessor.fit_transform(self.cohorts[omics]))

    def _k(self, cell: Cell) -> int | str | None:
        """None where k=labels meets a cohort without labels. The cell of a risk method has no K."""
        return self.known_ks.get(cell.get("k", ""), cell.get("k", "auto"))

    def _score(self, cell: Cell, omics: str) -> dict[str, Any]:
        model = build_estimator({**self.config, "k": self._k(cell), "seed": cell["seed"]}, self.device)
        if isinstance(model, Subtyper):
            return score_subtyper(model, self.scorer(omics))
        whole, split = self.screened(), cell["split"]
        if self.config["split_files"]:
            is_train = read_split(Path(self.config["split_files"]), whole, split)
        elif isinstance(model, SubtypeClassifier):
            is_train = class_folds(whole, model.known_labels(whole), 2, cell["seed"] * 2**20 + split) == 1
        else:
            is_train = half_splits(whole, split + 1, cell["seed"])[split]
        cohort = whole if omics == ALL_OMICS else whole.select_omics([omics])
        if isinstance(model, SubtypeClassifier):
            return score_classifier(model, cohort, is_train)
        return score_risk_model(model, cohort, is_train)
