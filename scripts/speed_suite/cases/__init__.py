"""Every case of the benchmark."""

from speed_suite.case import Case
from speed_suite.cases import analyses, clustering, commands, estimators, reading, scfa, survival, wide


def all_cases() -> list[Case]:
    modules = clustering, scfa, survival, estimators, analyses, reading, commands, wide
    return [case for module in modules for case in module.cases()]
