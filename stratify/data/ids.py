"""Patient ids: TCGA barcodes, and one id that tables spell in several ways."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from itertools import combinations, takewhile

import pandas as pd

from stratify.data.wording import count, examples
from stratify.errors import InputError

BARCODE = re.compile(
    r"TCGA[-._](\w\w)[-._]([A-Z0-9]{4})(?:[-._](\d\d)([A-Z]?(?:[-._].*)?))?", flags=re.IGNORECASE
)
R_PREFIX = re.compile(r"^x(?=[\d_.])")
PADDING = re.compile(r"(?<!\d)0+(?=\d)")
FLOAT = re.compile(r"\d+\.0")
INVISIBLE = re.compile("[\u200b-\u200f\u2060\ufeff]")
# Aligners and counting programs name a sample by the path of its reads.
READS_FILE = re.compile(
    r"(?:.*[/\\])?(.+?)(?:[._]?Aligned\..*|[._](?:sorted|sort|dedup|markdup))*\.(?:[bs]|cr)am"
)


def patient_ids(ids: Iterable[object]) -> pd.Index:
    """The patient that each id stands for, as text."""
    names = [str(name) for name in ids]
    if "TCGA" not in "".join(names).upper():
        return pd.Index(names, dtype=object)
    matches = ((name, BARCODE.fullmatch(name)) for name in names)
    return pd.Index([f"TCGA-{m[1]}-{m[2]}".upper() if m else name for name, m in matches], dtype=object)


def without_reads_paths(names: list[str]) -> list[str]:
    """P1 for /data/P1.sorted.bam, if all are named so and stay distinct."""
    short = [match[1] for match in takewhile(bool, map(READS_FILE.fullmatch, names)) if match]
    return short if len(set(short)) == len(names) else names


def id_key(name: str) -> str:
    """An id without what programs change in passing: letter case, Unicode form, R's X and dots, leading zeros."""
    text = unicodedata.normalize("NFKC", INVISIBLE.sub("", name)).strip().casefold()
    key = PADDING.sub("", R_PREFIX.sub("", re.sub(r"\W", ".", text)))
    return key.removesuffix(".0") if FLOAT.fullmatch(key) else key


def common_spellings(
    tables: Mapping[str, Iterable[str]], fixed: Iterable[str] = ()
) -> tuple[dict[str, str], list[str]]:
    """The spelling to use in place of each id that another table spells better, and a note.

    Two spellings within one table are two patients. Ids that are `fixed` keep theirs.
    """
    ids, fixed = {source: set(names) for source, names in tables.items()}, set(fixed)
    n_tables = Counter(name for names in ids.values() for name in names)
    if any(len(names) == len(n_tables) for names in ids.values()):
        return {}, []

    def least_changed(name: str) -> tuple[object, ...]:
        composed = unicodedata.normalize("NFC", name)
        from_r = bool(R_PREFIX.match(name.lower())) + name.count(".")
        return (
            name not in fixed,
            from_r + len(INVISIBLE.findall(name)),
            -len(composed),
            -n_tables[name],
            name != composed,
            name,
        )

    typed = [name for name in n_tables if not BARCODE.fullmatch(name)]
    spellings: dict[str, str] = {}
    for group in _alike(typed, id_key):
        if all(len(names.intersection(group)) <= 1 for names in ids.values()):
            best, *others = sorted(group, key=least_changed)
            spellings |= dict.fromkeys(others, best)
    ids = {source: {spellings.get(name, name) for name in names} for source, names in ids.items()}
    for group in _alike((name for name in typed if name not in spellings), letters_and_numbers):
        _refuse_near_match(sorted(group), ids)
    if not spellings:
        return {}, []
    example = min(spellings)
    return spellings, [
        f"Joined {count(len(spellings), 'id')} that the tables spell differently, such as {example!r} "
        f"to {spellings[example]!r}."
    ]


def no_shared_patient(source: str, ids: pd.Index, other: str, other_ids: pd.Index) -> InputError:
    return InputError(
        f"{source} shares no patient with {other}: its ids look like {examples(ids[:1])}, "
        f"theirs like {examples(other_ids[:1])}. Use the same ids in every file."
    )


def _alike(names: Iterable[str], key: Callable[[str], Hashable]) -> list[list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[key(name)].append(name)
    return sorted(group for group in groups.values() if len(group) > 1)


def letters_and_numbers(name: str) -> tuple[str, ...]:
    """The parts of an id, which S-01 and s_1 have in common."""
    return tuple(part.lstrip("0") for part in re.findall(r"\d+|[^\W\d_]+", id_key(name)))


def _refuse_near_match(group: list[str], ids: Mapping[str, set[str]]) -> None:
    """Ids such as S-01 and S_1, which no table has side by side, may be one patient or two."""
    for pair in combinations(group, 2):
        if not any(names.issuperset(pair) for names in ids.values()):
            first, second = (next(source for source in ids if name in ids[source]) for name in pair)
            if ids[first] & ids[second]:  # otherwise they share no patient, which has its own error
                raise InputError(
                    f"{first} has the id {pair[0]!r} and {second} has {pair[1]!r}, which nearly match. "
                    "Spell them alike if they are one patient, and otherwise rename one."
                )
