"""Gene sets: MSigDB's Hallmark collection, which ships with the package, and GMT files."""

import re
from collections.abc import Sequence
from pathlib import Path

from stratify.data.io.formats import text
from stratify.errors import InputError

HALLMARK = "hallmark"
HALLMARK_FILE = Path(__file__).parents[1] / "hallmark.gmt"
HALLMARK_PAPER = (
    "Liberzon A, Birger C, Thorvaldsdóttir H, Ghandi M, Mesirov JP, Tamayo P (2015). The Molecular Signatures "
    "Database (MSigDB) hallmark gene set collection. Cell Systems 1:417-425. doi:10.1016/j.cels.2015.12.004"
)
# The words of Hallmark names that are not just put in lower case or, with a digit, left alone.
SPELLINGS = {word: word for word in ("AKT", "DNA", "JAK", "KRAS", "MYC", "TGF", "UV")} | {
    "DN": "(down)",
    "UP": "(up)",
    "G2M": "G2/M",
    "MTOR": "mTOR",
    "MTORC1": "mTORC1",
    "P53": "p53",
    "NFKB": "NF-kB",
    "NOTCH": "Notch",
    "TNFA": "TNF-alpha",
    "WNT": "Wnt",
}


def read_gene_sets(sources: Sequence[str | Path]) -> dict[str, list[str]]:
    """The genes of each set, by its name. A source is "hallmark" or a GMT file."""
    sets: dict[str, list[str]] = {}
    for source in sources:
        path = HALLMARK_FILE if source == HALLMARK else text.existing_file(source)
        for name, genes in _read_gmt(path):
            if set(sets.setdefault(name, genes)) != set(genes):
                raise InputError(
                    f"{path.name}: the name {name!r} is used for two different sets. Rename one."
                )
    return sets


def set_title(name: str) -> str:
    """'E2F targets' for HALLMARK_E2F_TARGETS. Other names stay as they are."""
    if not name.startswith("HALLMARK_"):
        return name
    words = name.split("_")[1:]
    return " ".join(SPELLINGS.get(word, word.lower() if word.isalpha() else word) for word in words)


def _read_gmt(path: Path) -> list[tuple[str, list[str]]]:
    with text.open_text(path) as stream:
        lines = text.read_head(stream, path.name)
        separator = text.find_separator(lines, path.name)
        lines += iter(lambda: text.read_line(stream, path.name), "")
    # Enrichr writes a weight behind each gene.
    sets = [
        (row[0], [re.sub(r",[\d.]+$", "", gene) for gene in row[2:] if gene])
        for row in text.split_each(lines, separator)
        if any(row[2:]) and row[0] and not text.is_comment(row)
    ]
    if not sets:
        raise InputError(
            f"{path.name} holds no gene set. A GMT file has a line for each: its name, a description and its "
            "genes, separated by tabs."
        )
    return sets
