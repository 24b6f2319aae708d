"""A search: Optuna proposes each round of jobs from the scores of the rounds before.

The study is never stored. Its sampler is seeded and finished jobs are reused, so the same command replays an
interrupted search up to where it stopped.
"""

import math
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from omegaconf import OmegaConf

from stratify.cli.inputs import fingerprint
from stratify.cli.jobs.runner import Job, Results
from stratify.cli.jobs.space import Dimension
from stratify.cli.jobs.sweep import SUMMARY, Runs
from stratify.cli.output import choose_folder
from stratify.cli.scores import HELD_OUT
from stratify.cli.settings.configs import Configs
from stratify.cli.settings.options import Option
from stratify.cli.settings.schema import Config, Settings, read_settings, resolve
from stratify.cli.settings.validation import validate
from stratify.cli.terminal import Terminal
from stratify.errors import InputError, whole_number
from stratify.report.tables import write_table

if TYPE_CHECKING:
    from optuna import Study

_BEST = "optimization_results.yaml"
_SHOWN_TRIALS = 10
_CHECKED_VALUES = 20  # of each option, before the first trial
# The options of `data` that choose features. Any other would change the patients or their outcome.
_FEATURE_OPTIONS = ("omics", "features", "top", "adjust")
# The parameters of a method that say what is predicted, or which patients are compared.
_TARGET_PARAMETERS = ("column", "strata", "objective", "heads")


@dataclass
class SamplerOptions:
    seed: int | None
    n_startup_trials: int | None


@dataclass
class SearchOptions:
    """`hydra.sweeper`. The defaults are in configs/hydra/sweeper/optuna.yaml."""

    n_trials: int
    n_jobs: int
    metric: str | None
    direction: str | None
    sampler: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        whole_number("hydra.sweeper.n_trials", self.n_trials, 1)
        whole_number("hydra.sweeper.n_jobs", self.n_jobs, 1)
        self.sampler = validate(SamplerOptions, self.sampler, "The sampler", "hydra.sweeper.sampler.")
        if self.direction not in (None, "maximize", "minimize"):
            raise InputError(f"hydra.sweeper.direction={self.direction}: choose maximize or minimize.")
        if self.metric in (None, "score") and self.direction == "minimize":
            raise InputError("A higher held-out score is better. Leave out hydra.sweeper.direction=minimize.")

    @property
    def sign(self) -> int:
        """1 if higher is better, else -1."""
        return {"maximize": 1, "minimize": -1, None: HELD_OUT.get(self.metric or "", 1)}[self.direction]


class Search(Runs):
    output_names = (SUMMARY, _BEST)
    resume_message = "Keeping {done:,} of {total:,} trials, which an earlier run finished"

    def __init__(self, words: Sequence[str], sweeper: Config, configs: Configs) -> None:
        self.options = SearchOptions(**validate(SearchOptions, sweeper, "A search", "hydra.sweeper."))
        self.metric = self.options.metric or "score"
        self._space, self._configs = [Dimension.of(word) for word in words], configs
        first = self._checked_settings()
        super().__init__(first, choose_folder(first.out, "search"))
        self._study = _make_study(self.options, first.as_config()["seed"])

    def parts(self, results: Results | None = None) -> list[str]:
        """All that the course of the search depends on, so that only more trials can be added to it."""
        search = asdict(self.options) | {"n_trials": None, "space": [d.word for d in self._space if d.varies]}
        return [fingerprint(self.settings.as_config() | {"search": search})]

    def rounds(self, results: Results, terminal: Terminal) -> Iterator[dict[str, Job]]:
        n_trials, n_jobs = self.options.n_trials, self.options.n_jobs
        for start in range(0, n_trials, n_jobs):
            trials = [self._study.ask() for _ in range(min(n_jobs, n_trials - start))]
            names = [self._add_job(t.number, [each.suggest(t) for each in self._space]) for t in trials]
            yield {name: self.jobs[name] for name in names if name not in results}
            values = self._values(results)
            for trial, name in zip(trials, names, strict=True):
                # Optuna would ignore a failed trial, and so go on proposing values like it.
                self._study.tell(trial, self.options.sign * values[name] if name in values else -math.inf)
            best = f"{values[self._best(values)]:.4g}" if values else "none"
            terminal.progress(
                f"After {start + len(trials)} of {n_trials} trials, the best {self.metric} is {best}"
            )

    def write(self, results: Results, staged: Path, terminal: Terminal) -> None:
        if not (values := self._values(results)):
            name, metrics = next(iter(self.metrics(results).items()))
            reason = metrics.get("error", f"Its {self.metric} is missing.")
            raise InputError(f"Every trial failed. The first was {self.folder / name}: {reason}")
        best = self._best(values)
        write_table(self._table(results), staged / SUMMARY)
        record = {
            "best_params": self.swept[best],
            "best_value": values[best],
            "metric": self.metrics(results)[best]["score_name"] if self.metric == "score" else self.metric,
            "folder": best,
            "command": self._command(best),
        }
        OmegaConf.save(record, staged / _BEST)

    def show(self, results: Results, terminal: Terminal) -> None:
        table, best = self._table(results), self._best(self._values(results))
        ranked = table.sort_values(self.metric, ascending=self.options.sign < 0, kind="stable")
        columns = ["folder", *self.swept[best], self.metric, *["score_name"] * (self.metric == "score")]
        shown = ranked.dropna(subset=self.metric).head(_SHOWN_TRIALS)[columns]
        # Two digits would make the best trials look tied.
        terminal.table(
            shown.assign(**{self.metric: shown[self.metric].map("{:.4g}".format)}), "The best trials"
        )
        notes = [
            *table["caveat"].dropna(),
            f"The best of several trials has an optimistic {self.metric}. Report that of another cohort.",
        ]
        if len(failed := table[table["status"] == "failed"]):
            name, error = failed[["folder", "error"]].iloc[0]
            notes.append(f"{len(failed)} of {len(table)} trials failed. The first was {name}: {error}")
        terminal.notes(notes)
        terminal.print(f"Summary: {self.folder / SUMMARY}")
        terminal.print(f"Repeat the best trial, with its report: {self._command(best)}")

    def _settings(self, options: Sequence[Option]) -> Settings:
        settings = read_settings(resolve(self._configs.compose(options)))
        if settings.task != "fit":
            raise InputError(f"A search compares fits. Leave out task={settings.task}.")
        if self.metric in ("score", *HELD_OUT) and all(option.name != "report" for option in options):
            return replace(settings, report=False)  # type: ignore[call-arg]
        return settings

    def _checked_settings(self) -> Settings:
        """Those of the first values. Each option is also tried at its other values, so a mistake shows at once."""
        if not any(dimension.varies for dimension in self._space):
            raise InputError(
                "A search needs values to choose from, such as 'method.learning_rate=tag(log,interval(0.001,0.1))'."
            )
        firsts = [dimension.options[0] for dimension in self._space]
        first = self._settings(firsts)
        for place, dimension in enumerate(self._space):
            for option in dimension.options[1:][-_CHECKED_VALUES:]:
                other = self._settings([*firsts[:place], option, *firsts[place + 1 :]])
                if _test_of(other) != _test_of(first):
                    raise InputError(
                        f"A search cannot vary {option.name}: it would find the easiest test, not the best "
                        "method. Give it one value, or compare its values in a sweep without hydra/sweeper=."
                    )
        return first

    def _add_job(self, number: int, options: Sequence[Option]) -> str:
        """The name of a trial's job. Values that were proposed before have that earlier job."""
        settings = self._settings(options)
        # A retried failure can change the course of a search, so the number alone could name another job.
        mark = fingerprint(settings.as_config())[:8]
        name = next((name for name in self.jobs if name.endswith(mark)), f"trial-{number:03}-{mark}")
        swept = {o.name: o.value for o, each in zip(options, self._space, strict=True) if each.varies}
        self.add_job(name, settings, swept)
        return name

    def _values(self, results: Results) -> dict[str, float]:
        """The metric of each trial that has one. This stops a search whose trials cannot be compared."""
        done = {name: metrics for name, metrics in self.metrics(results).items() if "error" not in metrics}
        values = {name: metrics.get(self.metric) for name, metrics in done.items()}
        if done and all(self.metric not in metrics for metrics in done.values()):
            raise self._no_metric(next(iter(done.values())))
        numbers = {name: value for name, value in values.items() if isinstance(value, int | float)}
        for key in ("n_patients", *["score_name"] * (self.metric == "score")):
            if len(kinds := {str(done[name][key]) for name in numbers}) > 1:
                raise InputError(
                    f"The trials differ in {key} ({', '.join(sorted(kinds))}), so their scores cannot be compared. "
                    "Narrow the search, or name a score that all of them have as hydra.sweeper.metric=."
                )
        return numbers

    def _no_metric(self, metrics: dict[str, Any]) -> InputError:
        if self.metric == "score":
            return InputError(
                "This method holds no patients out, so it has no score to search on. method=learned, classifier "
                "and the risk models have one. Compare other methods in a sweep, without hydra/sweeper=, or name "
                "a key of metrics.json as hydra.sweeper.metric=."
            )
        names = ", ".join(name for name, value in metrics.items() if isinstance(value, float))
        return InputError(f"metrics.json has no number named {self.metric}. It has: {names}.")

    def _best(self, values: dict[str, float]) -> str:
        return max(values, key=lambda name: self.options.sign * values[name])

    def _table(self, results: Results) -> pd.DataFrame:
        summary = self.summary(results)
        return summary.assign(**{self.metric: summary["folder"].map(self._values(results))})

    def _command(self, name: str) -> str:
        trial, out = str(self.folder / name), f"out={self.folder / 'best'}"
        return shlex.join(["stratify", "--config-path", trial, "--config-name", "config", "report=true", out])


def _test_of(settings: Settings) -> Config:
    """The settings that decide on which patients, outcome and folds a fit is scored."""
    config = settings.as_config()
    return {
        "seed": config["seed"],
        "evidence": config["evidence"],
        "data": {name: value for name, value in config["data"].items() if name not in _FEATURE_OPTIONS},
        "method": [_names_in(config["method"].get(name)) for name in _TARGET_PARAMETERS],
    }


def _names_in(value: Any) -> Any:
    """A dict's keys name the outcomes. Its values, such as weights and modules, may be searched."""
    return list(value) if isinstance(value, dict) else value


def _make_study(options: SearchOptions, seed: int) -> "Study":
    try:
        import optuna
    except ImportError:
        raise InputError("A search needs Optuna. Install the extra optuna: pip install '.[optuna]'") from None
    given, n_random = options.sampler["seed"], options.sampler["n_startup_trials"]
    sampler = optuna.samplers.TPESampler(
        seed=whole_number("The seed", seed if given is None else given, 0) % 2**32,
        n_startup_trials=options.n_trials if n_random is None else n_random,
        constant_liar=True,  # keeps the trials of one round apart
    )
    return optuna.create_study(direction="maximize", sampler=sampler)
