"""The values that a search may give each option, in Hydra's grammar for sweeps."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from hydra.core.override_parser.types import IntervalSweep, RangeSweep

from stratify.cli.settings.options import Option, parse_word, sweep_of
from stratify.errors import InputError

if TYPE_CHECKING:
    from optuna import Trial


@dataclass(frozen=True)
class Dimension:
    """One word of a search's command line."""

    word: str
    options: list[Option]  # every value, or the two ends of an interval
    sweep: object  # as Hydra parsed it

    @classmethod
    def of(cls, word: str) -> "Dimension":
        options, sweep = parse_word(word, sweep=True, intervals=True), sweep_of(word)
        if isinstance(sweep, IntervalSweep):
            low, high = (option.value for option in options)
            if not low < high:
                raise InputError(f"{word}: write the lower end of the interval first, and then a higher one.")
            if "log" in sweep.tags and low <= 0:
                raise InputError(f"{word}: an interval on the log scale must start above 0.")
        return cls(word, options, sweep)

    @property
    def varies(self) -> bool:
        return len(self.options) > 1

    def suggest(self, trial: "Trial") -> Option:
        first, sweep = self.options[0], self.sweep
        if not self.varies:
            return first
        if isinstance(sweep, IntervalSweep):
            low, high, log = first.value, self.options[1].value, "log" in sweep.tags
            if isinstance(low, int) and isinstance(high, int):
                return replace(first, text=str(trial.suggest_int(first.name, low, high, log=log)))
            rounded = float(f"{trial.suggest_float(first.name, low, high, log=log):.5g}")  # easier to type
            return replace(first, text=repr(min(max(rounded, low), high)))
        if isinstance(sweep, RangeSweep) and not sweep.shuffle:  # neighbouring values are alike
            return self.options[trial.suggest_int(first.name, 0, len(self.options) - 1)]
        return self.options[trial.suggest_categorical(first.name, range(len(self.options)))]
