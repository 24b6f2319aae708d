"""Which human gene a feature's name stands for. The table is NCBI Gene's: see scripts/gene_table.py."""

import gzip
import re
from collections import Counter
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from string import digits

import pandas as pd

TABLE = Path(__file__).with_name("genes.tsv.gz")

SEPARATORS = re.compile(r"[^A-Z0-9]+")
# These match keys, in which any punctuation is one underscore. R puts an X before a leading digit.
ENSEMBL = re.compile(r"(?:^|_)(ENSG\d{11})(?:_|$)")
NUMBER = re.compile(r"X?(\d{1,9})")
SYMBOL_AND_NUMBER = re.compile(r"(.+)_(\d{1,9})")
PLACEHOLDER = re.compile(r"LOC(\d{1,9})")  # the symbol of a gene that had no name yet
# Of a list of Entrez ids, a few have been retired. Of row numbers, about 80% happen to be ids.
MIN_CURRENT = 0.9


def entrez_ids(names: Iterable[object]) -> pd.Series:
    """Each name's Entrez id (Int64, indexed by the names), missing where the name is no gene.

    A name is a symbol in any case, an old symbol of one gene only, an Entrez id, an Ensembl id, or a pair such
    as ESR1|2099. Give all of a table's names at once: they decide together whether numbers are ids.
    """
    index = pd.Index(list(names), dtype=object)
    keys = [name_key(str(name)) for name in index]
    distinct = set(keys)
    found = _by_name(distinct)
    found |= _by_number(distinct) | _by_pair(distinct - found.keys())
    return pd.Series(pd.array([found.get(key) for key in keys], dtype="Int64"), index, name="entrez")


def symbols(names: Iterable[object]) -> pd.Series:
    """Each name's current symbol (indexed by the names), missing where the name is no gene."""
    ids, (current, _) = entrez_ids(names), _genes()
    return pd.Series([current.get(gene) for gene in ids.tolist()], ids.index, dtype=object, name="symbol")


def name_key(name: str) -> str:
    """A name without its case and its kind of punctuation, which R and spreadsheets change."""
    key = name.upper()
    return key if key.isalnum() else SEPARATORS.sub("_", key).strip("_")


@cache
def _genes() -> tuple[dict[int, str], dict[str, int]]:
    """The symbol of each id, and the id of each name's key."""
    current, ids = dict[int, str](), dict[str, int]()
    for line in gzip.decompress(TABLE.read_bytes()).decode().splitlines()[2:]:
        number, symbol, others = line.split("\t")
        current[gene := int(number)] = symbol
        for key in (name_key(symbol), *others.split()):
            ids.setdefault(key, gene)
    return current, ids


def _by_name(keys: set[str]) -> dict[str, int]:
    current, ids = _genes()
    found = {key: ids[key] for key in keys & ids.keys()}
    # F2 is a gene, but not among F1, F2, F3, ...
    for stem, size in Counter(key.rstrip(digits) for key in keys).most_common(1):
        numbered = [key for key in found if key.rstrip(digits) == stem != "ENSG"]
        if size > max(2, len(keys) / 2) and len(numbered) < MIN_CURRENT * size:
            for key in numbered:
                del found[key]
    for key in keys - found.keys():
        if (match := ENSEMBL.search(key)) and match[1] in ids:
            found[key] = ids[match[1]]
        elif (match := PLACEHOLDER.fullmatch(key)) and int(match[1]) in current:
            found[key] = int(match[1])
    return found


def _by_number(keys: set[str]) -> dict[str, int]:
    current, _ = _genes()
    numbers = {key: int(match[1]) for key in keys if (match := NUMBER.fullmatch(key))}
    found = {key: number for key, number in numbers.items() if number in current}
    is_run = len(numbers) > 1 and max(numbers.values()) - min(numbers.values()) < len(numbers)
    return {} if is_run or len(found) < MIN_CURRENT * len(numbers) else found


def _by_pair(keys: set[str]) -> dict[str, int]:
    """ESR1_2099, but not mrna_2099 or the TP53_2 of a second probe: most symbols must agree with their number."""
    current, ids = _genes()
    pairs = {key: (match[1], int(match[2])) for key in keys if (match := SYMBOL_AND_NUMBER.fullmatch(key))}
    agreed = {key: number for key, (symbol, number) in pairs.items() if ids.get(symbol) == number}
    if 2 * len(agreed) <= len(pairs):
        return agreed
    genes = {key: number if number in current else ids.get(symbol) for key, (symbol, number) in pairs.items()}
    return {key: gene for key, gene in genes.items() if gene is not None}
