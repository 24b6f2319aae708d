"""What the name of a column says about survival: its endpoint, its role and its unit."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

from stratify.errors import InputError

DAYS = {"days": 1.0, "weeks": 7.0, "months": 365.25 / 12, "years": 365.25}

# Portals put the name of a table, or GEO that of a channel, around the name of a column.
_TABLES = r"cases|demographic|diagnoses|follow_ups"
AFFIXES = re.compile(
    rf"^(?:(?:{_TABLES}|donor|patient|characteristics_ch\d)[._ ](?:\d+\.)?)+|[._](?:{_TABLES})$|[:._ ]ch\d$",
    flags=re.IGNORECASE,
)
LEGEND = re.compile(r"[(\[][^)\]]*(?:\d ?[=:]|[=:] ?\d).*")  # as in "Censor (alive=0; dead=1)"
REPEAT = re.compile(r"\.\d+$")
WORD = re.compile(r"[^\W_]+")

# A survival column's name is made of these parts and nothing else. Longer spellings come first.
ENDPOINTS = {
    "dss": "dss|bcss|(?:disease|cancer)specific",
    "pfi": "pfi|progressionfreeinterval",
    "pfs": "pfs|progressionfree",
    "dfi": "dfi|diseasefreeinterval",
    "dfs": "dfs|diseasefree",
    "rfs": "rfs|(?:relapse|recurrence)free",
    "efs": "efs|eventfree",
    "dmfs": "dmfs|(?:distant)?metastasisfree",
    "relapse": "relapse|recurrence|progression|newtumou?revent(?:afterinitialtreatment)?",
    "os": "os|overall",
}
PARTS = ENDPOINTS | {
    "survival": "survival|surv",
    "death": "death|dead|deceased|died|vital|mortality",
    "known_alive": "(?:last)?knownalive",
    "alive": "alive|living|survived",
    "follow_up": "(?:last)?follow(?:ed)?up|lastcontact|lastfu|fup?(?=time|stat|day|week|month|year)",
    "detail": "date|cause|age|yearof",
    **{unit: f"{unit}?(?:to)?" for unit in DAYS},
    "time": "time(?:to)?",
    "span": "interval|duration|length|delay",
    "event": "event",
    "status": "status|(?<=fu|os|fs)stat",
    "flag": "indicator|ind|flag|outcome",
    "censor": "censor(?:ed|ing|ship)?|cens|cnsr",
    "unit": "units?",
}
PART = re.compile("|".join(f"(?P<{part}>{spellings})" for part, spellings in PARTS.items()))
# Each survival name has one of these in it. Few features do, which makes them quick to rule out.
CORE = re.compile(
    "os|ss|f[siu]|free|specific|overall|surv|relapse|recur|dea|dece|died|vital|mortal|liv|follow|contact"
    "|time|event|status|ce?ns"
)
# These count only as whole words, since they also spell genes: iNOS, OSM.
FILLERS = re.compile(r"\b(?:(?:from|since|after) (?:diagnosis|dx|surgery)|to|in|or|at|is|(?<!year )of)\b")
SHORT_UNITS = {"d": "days", "wk": "weeks", "wks": "weeks", "y": "years", "yr": "years", "yrs": "years"}
SHORT_UNITS |= dict.fromkeys(("m", "mo", "mos", "mon", "mth", "mths"), "months")
HINT = re.compile(
    r"^(duration|outcome|days|months)$|exitus|(?<![a-z])(surv(?!e|ivin)|lfu)|"
    r"surviv(al|ed)|death|vital.?stat|censor|(last|days|months|years|time).*follow.?up|follow.?up.*(time|day|month|year)"
    r"|(?<![a-z])(os|dss|css|[pd]f[si]|[rem]fs|d[mr]fs|ttp|tte)(?![a-z\d])"
)

Role = Literal[
    "time",
    "death",  # the time of the dead
    "follow_up",  # the time of the living
    "known_alive",  # the time of the living who have no follow-up
    "event",
    "censor",  # an event column in which 1 can mean either
    "either",  # a time or an event, as a bare OS is
    "unit",
    "detail",  # tells of the outcome, as a cause or date of death does
]


class SurvivalName(NamedTuple):
    endpoint: str | None  # None for a bare time or status
    role: Role
    unit: str | None = None
    stem: str = ""  # shared by the columns that were named together: OS.time, OS and OS.unit


def column_key(name: object) -> str:
    """A column name without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", str(name).casefold())


def bare_key(name: object) -> str:
    """The key of a name without a portal's affixes: `demographic.gender` and `gender:ch1` are `gender`."""
    return column_key(AFFIXES.sub("", str(name)))


def check_unit(unit: str | None) -> str | None:
    if unit is None:
        return None
    if (known := unit_named(unit)) is None:
        raise InputError(f"time_unit={unit!r} is not known. Choose from {', '.join(DAYS)}.")
    return known


def unit_named(word: object) -> str | None:
    key = column_key(word)
    plural = key.removesuffix("s") + "s"
    return plural if plural in DAYS else SHORT_UNITS.get(key)


def is_survival_column(name: str) -> bool:
    """Whether a clinical column tells of the outcome, and so is no baseline variable."""
    return bool(CORE.search(name.casefold())) and parse_name(name) is not None


def hints_at_survival(name: str) -> bool:
    """Whether a name has a word of survival in it. Pathways and genes can too, so this is only for notes."""
    return bool(HINT.search(name.casefold()))


@lru_cache(maxsize=4096)
def parse_name(name: str) -> SurvivalName | None:
    """The meaning of a survival column's name; None for any other name."""
    text, repeated = REPEAT.subn("", str(name).casefold())
    if not (parts := _parts(LEGEND.sub("", AFFIXES.sub("", text)))):
        return None
    unit = next((unit for unit in DAYS if unit in parts), None)
    portal_unit = "days" if text.startswith(("_", "donor_")) else None  # Xena and ICGC
    endpoint = stem = next((endpoint for endpoint in ENDPOINTS if endpoint in parts), None)
    if not endpoint and parts & {"survival", "death", "alive", "follow_up", "known_alive"}:
        endpoint, stem = "os", "survival" if "survival" in parts else "vital"
    if not endpoint:
        generic = None if repeated else _generic(parts, unit)
        return generic and generic._replace(unit=unit or portal_unit)
    role = _role(parts, unit)
    # OS.1 can be a patient, and a recurrence the tumour that was sampled.
    if role == "either" and (repeated or endpoint == "relapse"):
        return None
    return SurvivalName(endpoint, role, unit or portal_unit, stem or "")


def _parts(text: str) -> set[str]:
    words = WORD.findall(text)
    if len(words) == 2 and words[0] in ("t", "e") and words[1] in ENDPOINTS:
        words[0] = "time" if words[0] == "t" else "event"  # t.dmfs and e.dmfs
    elif len(words) > 1:
        words = [SHORT_UNITS.get(word, word) for word in FILLERS.sub("", " ".join(words)).split()]
    key, parts, position = "".join(words), set(), 0
    while position < len(key):
        if not (match := PART.match(key, position)):
            return set()
        parts.add(str(match.lastgroup))
        position = match.end()
    return parts


def _generic(parts: set[str], unit: str | None) -> SurvivalName | None:
    if parts & {"detail", "span"}:
        return None
    if "time" in parts or (unit and "event" in parts):
        return SurvivalName(None, "unit" if "unit" in parts else "time")
    if "censor" in parts:
        return SurvivalName(None, "censor", stem="censor")
    if "event" in parts:
        return SurvivalName(None, "event")
    return SurvivalName(None, "event", stem="status") if parts == {"status"} else None


def _role(parts: set[str], unit: str | None) -> Role:
    if "detail" in parts:
        return "detail"
    if "unit" in parts:
        return "unit"
    if (unit or parts & {"time", "span"}) and not parts & {"status", "flag"}:
        if parts & {"survival", *ENDPOINTS} or {"death", "follow_up"} <= parts:
            return "time"
        if "death" in parts:
            return "time" if "censor" in parts else "death"
        return "follow_up" if "follow_up" in parts else "known_alive"
    if unit:
        return "detail"  # the status at five years
    if parts & {"censor", "alive"}:
        return "censor"
    if parts & {"event", "status", "flag", "death"}:
        return "event"
    return "either" if parts & {"survival", *ENDPOINTS} else "detail"
