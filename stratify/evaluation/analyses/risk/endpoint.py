"""What the event is, and which deaths do not count as one."""

from dataclasses import dataclass
from typing import Self

from stratify.evaluation.analyses.risk.study import RiskStudy
from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Caution, Text

ENDPOINT_NAMES = {
    "os": "overall survival",
    "dss": "disease-specific survival",
    "pfi": "the progression-free interval",
    "pfs": "progression-free survival",
    "dfi": "the disease-free interval",
    "dfs": "disease-free survival",
    "rfs": "relapse-free survival",
    "efs": "event-free survival",
    "dmfs": "metastasis-free survival",
    "relapse": "the time to relapse",
}
# Studies differ on whether the other endpoints count every death as an event.
CENSOR_OTHER_DEATHS = ("dss", "pfi", "dfi", "relapse")


@dataclass
class Endpoint(Analysis[RiskStudy]):
    endpoint: str  # that of the follow-up that is scored, or else the model's
    trained_on: str | None

    @classmethod
    def run(cls, study: RiskStudy) -> Self | None:
        trained_on = study.model.endpoint_
        endpoint = (study.outcome is not None and study.cohort.endpoint) or trained_on
        return cls(endpoint, trained_on) if endpoint else None

    def answer(self) -> list[Text]:
        answer: list[Text] = []
        if self.trained_on not in (None, self.endpoint):
            answer.append(
                Caution(
                    f"The model was fitted on {_name(self.trained_on)}, and is judged here on {_name(self.endpoint)}: "
                    "its order of the patients may carry over, but not its probabilities."
                )
            )
        if self.endpoint != "os":
            deaths = (
                "deaths from other causes"
                if self.endpoint in CENSOR_OTHER_DEATHS
                else "any deaths that do not count as events"
            )
            answer.append(
                f"The endpoint is {_name(self.endpoint)}, so {deaths} are censored. Probabilities are those "
                "if no one died that way, and overstate the chance of the event where such deaths are common."
            )
        return answer

    def methods(self, cited: str) -> str:
        censored = ", with deaths from other causes censored" if self.endpoint in CENSOR_OTHER_DEATHS else ""
        return f"The endpoint was {_name(self.endpoint)}{censored}."


def _name(endpoint: str | None) -> str:
    return ENDPOINT_NAMES.get(str(endpoint), str(endpoint).upper())
