"""One job of a benchmark: the cells of one method, or of one label file, on one cohort."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from stratify.cli.build import build_estimator, load_cohort
from stratify.cli.failures import describe_failure
from stratify.cli.output import write_json
from stratify.cli.settings import Settings
from stratify.data.datasets import BRCA_CAVEAT
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.evaluation.benchmark.files import read_split, read_tool_labels
from stratify.evaluation.benchmark.scores import half_splits, known_k, score_risk_model, score_subtyper
from stratify.evaluation.benchmark.summary import ALL_OMICS
from stratify.evaluation.summary import Scorer

Cell = dict[str, Any]
Rows = list[dict[str, Any]]


def run_cells(job: Settings, device: str) -> dict[str, Any]:
    """Store each cell as it ends, so that an interruption loses only the one under way."""
    runner = _Runner(job, device)
    failed = False
    for key, cell in job["cells"].items():
        rows = runner.tool_rows(cell) if "labels" in job else runner.method_rows(cell)
        write_json(Path(job["store"], f"{key}.json"), rows)
        failed |= any("error" in row for row in rows)
    return {"error": "Some cells failed."} if failed else {}


def failed_rows(job: Settings, cell: Cell, error: str) -> Rows:
    return [{"method": job["name"], "cohort": job["cohort"], **cell, "error": error}]


class _Runner:
    def __init__(self, job: Settings, device: str) -> None:
        self.job, self.device = job, device
        whole = load_cohort(job["data"])
        self.cohorts = {ALL_OMICS: whole}
        if job.get("each_omic") and len(whole.omics) > 1:
            self.cohorts |= {name: whole.select_omics([name]) for name in whole.omics}
        self.tools = read_tool_labels(Path(job["labels"]), whole) if "labels" in job else []
        self.known_k = known_k(whole)
        self.scorer = cache(self._scorer)
        self.caveat = BRCA_CAVEAT if BRCA_CAVEAT in whole.notes else None

    def method_rows(self, cell: Cell) -> Rows:
        if "split" not in cell and self._k(cell) is None:
            return []
        score = self._risk if "split" in cell else self._subtypes
        return [self._row({**cell, "omics": omics}, partial(score, cell, omics)) for omics in self.cohorts]

    def tool_rows(self, cell: Cell) -> Rows:
        rows = []
        for column in self.tools:
            if column.k == self._k(cell):
                name = self.job["label_names"].get(column.tool, f"{column.tool} (file)")
                place = {**cell, "method": str(name), "seed": column.seed}
                rows.append(self._row(place, partial(self.scorer(ALL_OMICS), column.labels)))
        return rows

    def _row(self, place: Cell, score: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        try:
            scores = score()
        except Exception as error:
            return failed_rows(self.job, place, describe_failure(error))[0]
        scores |= {"patients": scores["n_patients"], "subtypes": scores.get("k")}
        scores["caveat"] = self.caveat if "ari" in scores else None
        return {**scores, "method": self.job["name"], "cohort": self.job["cohort"], **place}

    def _scorer(self, omics: str) -> Scorer:
        preprocessor = Preprocessor(adjust=self.job["data"]["adjust"])
        return Scorer(self.cohorts[omics], prepared=preprocessor.fit_transform(self.cohorts[omics]))

    def _k(self, cell: Cell) -> int | str | None:
        return self.known_k if cell["k"] == "labels" else cell["k"]

    def _estimator(self, k: int | str | None, seed: int) -> Any:
        return build_estimator({**self.job, "k": k, "seed": seed}, self.device)

    def _subtypes(self, cell: Cell, omics: str) -> dict[str, Any]:
        return score_subtyper(self._estimator(self._k(cell), cell["seed"]), self.scorer(omics))

    def _risk(self, cell: Cell, omics: str) -> dict[str, Any]:
        whole, split = self.cohorts[ALL_OMICS], cell["split"]
        if self.job["split_file"]:
            is_train = read_split(Path(self.job["split_file"]), whole, split)
        else:
            is_train = half_splits(whole, split + 1, cell["seed"])[split]
        return score_risk_model(self._estimator("auto", cell["seed"]), self.cohorts[omics], is_train)
