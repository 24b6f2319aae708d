"""Columns that name a quantity: the files of one sample, and tables with several quantities for each."""

import re
from collections import defaultdict

from stratify.data.clinical.endpoints import column_key
from stratify.data.io.formats.text import Row

# Of STAR, RSEM, salmon, kallisto and the GDC's other files. The first that a file has is read.
SAMPLE_QUANTITIES = (
    *("unstranded", "expectedcount", "numreads", "estcounts", "readcount", "rawcount", "count", "counts"),
    *("normalizedcount", "tpm", "fpkm", "rpkm", "betavalue", "copynumber"),
)
QUANTITY = re.compile(
    r".*(stranded|count|reads|tpm|[fr]pkm|length|permillion|copynumber|estimate|isopct|value|beta|expression"
    r"|intensity|abundance|signal|coverage).*|v2"
)
# The best first.
WORDS = (
    "lfq",
    "ibaq",
    "intensity",
    "abundance",
    "signal",
    "area",
    "count",
    "tpm",
    "fpkm",
    "rpkm",
    "peptides",
    "pval",
)
WORD = "|".join(WORDS)
BEFORE_SAMPLE = re.compile(
    rf"(?P<quantity>.*(?:{WORD})s?(?:[ _.]corrected)?[ _.:]+)(?P<sample>.+)", flags=re.IGNORECASE
)
AFTER_SAMPLE = re.compile(
    rf"(?P<sample>.+?)(?P<quantity>[ _.:]+(?:[a-z]+[ _.])*[a-z]*(?:{WORD})[a-z]*)", flags=re.IGNORECASE
)
MAX_PROBED = 20_000


def sample_quantity(names: Row) -> str | None:
    """The column to read, if these are all quantities of one sample."""
    keys = [column_key(name) for name in names[:20]]
    if all(QUANTITY.fullmatch(key) for key in keys):
        return next((names[keys.index(key)] for key in SAMPLE_QUANTITIES if key in keys), None)
    return None


def _alone(quantity: str, quantities: list[str]) -> str:
    """A pattern for 'Reporter intensity ' that does not match 'Reporter intensity count '."""
    longer = [other.removeprefix(quantity) for other in quantities if other.startswith(quantity)]
    pattern = re.escape(quantity) + "".join(f"(?!{re.escape(rest)})" for rest in longer if rest)
    return pattern.replace("\\ ", " ")


def quantity_patterns(header: Row) -> dict[str, str]:
    """A pattern for the columns of each quantity, the best first, if the same samples have several."""
    text = " ".join(header[:MAX_PROBED]).lower()
    if not any(word in text for word in WORDS):
        return {}
    for form, template in ((BEFORE_SAMPLE, "{}(.+)"), (AFTER_SAMPLE, "(.+){}")):
        samples = defaultdict(set)
        for match in filter(None, map(form.fullmatch, (name[:200] for name in header[:MAX_PROBED]))):
            samples[match["quantity"]].add(match["sample"])
        most = max(samples.values(), key=len, default=set())
        found = [
            quantity for quantity, names in samples.items() if len(names & most) >= max(2, len(most) / 2)
        ]
        if len(found) > 1:
            found.sort(
                key=lambda name: (next(n for n, w in enumerate(WORDS) if w in name.lower()), len(name))
            )
            return {name.strip(" _.:"): template.format(_alone(name, found)) for name in found}
    return {}
