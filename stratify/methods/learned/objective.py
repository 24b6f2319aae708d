"""What the learned fusion is trained for, from its settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch import nn

from stratify.data.clinical.endpoints import is_survival_column
from stratify.data.prepare.outcomes import SURVIVAL, Outcome
from stratify.data.prepare.prepared import Prepared
from stratify.errors import InputError, positive_number

AGREEMENT, LABELS = "agreement", "labels"
Terms = str | Sequence[str] | Mapping[str, float] | None
Heads = Mapping[str, nn.Module | None] | Sequence[str] | None


@dataclass(frozen=True)
class Term:
    """A head to train."""

    outcome: Outcome
    share: float
    module: nn.Module | None  # the user's own


@dataclass(frozen=True)
class Objective:
    agreement: float  # its share. The shares add up to 1
    terms: list[Term]
    labels: Outcome | None  # the known subtypes, if they are learned

    @classmethod
    def of(cls, objective: Terms, heads: Heads, column: str, survival_share: float) -> "Objective":
        if positive_number("survival_share", survival_share) >= 1:
            raise InputError(
                f"survival_share must lie below 1, not {survival_share}. Use objective='survival'."
            )
        if objective == "mixed":
            objective = {AGREEMENT: 1 - survival_share, SURVIVAL: survival_share}
        weights, modules = _by_name("objective", objective, 1.0), _by_name("heads", heads, None)
        if LABELS in weights and column in modules:
            modules[LABELS] = modules.pop(column)
        if unknown := weights.keys() - {AGREEMENT, LABELS, SURVIVAL, *modules}:
            raise InputError(
                f"Unknown objective {min(unknown)!r}. Use 'agreement', 'labels', 'survival' or 'mixed'. Name any "
                "other clinical column in heads."
            )
        weights |= {name: 1.0 for name in modules if name not in weights}
        if not weights:
            raise InputError("There is nothing to train for. Give an objective or heads.")
        total = sum(positive_number(f"The weight of {name}", weight) for name, weight in weights.items())
        terms = {
            name: Term(
                Outcome(column, "classes") if name == LABELS else Outcome(name),
                weight / total,
                modules.get(name),
            )
            for name, weight in weights.items()
            if name != AGREEMENT
        }
        labels = terms[LABELS].outcome if LABELS in terms else None
        return cls(weights.get(AGREEMENT, 0) / total, list(terms.values()), labels)

    @property
    def outcomes(self) -> list[Outcome]:
        return [term.outcome for term in self.terms]

    def fit(self, prepared: Prepared, notes: list[str]) -> None:
        names = [outcome.fit(prepared, notes).name_ for outcome in self.outcomes]
        for outcome in self.outcomes:
            if outcome.kind_ != "survival" and (
                is_survival_column(outcome.name_) or outcome.name_ == SURVIVAL
            ):
                raise InputError(f"{outcome.column!r} is follow-up. Learn it with objective='survival'.")
        if len(set(names)) < len(names):
            raise InputError(f"Two heads would learn the same column: {', '.join(names)}. Name each once.")


def _by_name(option: str, given: object, default: object) -> dict:
    names = [] if given is None else [given] if isinstance(given, str) else given
    if not isinstance(names, Mapping | Sequence) or not all(isinstance(name, str) for name in names):
        raise InputError(
            f"{option} must be a name, a list of names or a dict by name, not {type(given).__name__}."
        )
    return dict(names) if isinstance(names, Mapping) else dict.fromkeys(names, default)
