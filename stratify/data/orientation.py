"""Decide which axis of each table holds the patients."""

import re
from collections.abc import Callable, Iterable, Mapping

import pandas as pd

from stratify.data.endpoints import column_key
from stratify.data.formats.table import Table
from stratify.data.ids import patient_ids
from stratify.data.wording import examples
from stratify.errors import InputError

STATED = re.compile(r"(?:(patient|sample|feature|gene)s?(?:in|as|are)?)?(rows|columns|cols)")


def _pattern(*alternatives: str) -> re.Pattern[str]:
    return re.compile("|".join(alternatives), flags=re.IGNORECASE)


PUBLIC_SAMPLE = _pattern(r"(TCGA|TARGET|GTEX|C3[LN]|ACH|MB)[-._]\w", r"(GSM|[SED]R[RSX]|SAMN|CPT)\d{5}")
PUBLIC_FEATURE = _pattern(
    r"ENS[A-Z]*\d{6}|cg\d{8}|MIMAT\d|ILMN_\d|[NX][MR]_\d|A_\d\d_P\d|.*_at$|chr[\dXY]+[:._]",
    r"(hsa[-._])?(mir|let)[-._]?\d",
)
GENE_SYMBOL = re.compile(
    r"(TP53|EGFR|KRAS|NRAS|BRAF|PTEN|MYC|ESR1|ERBB2|PIK3CA|BRCA[12]|GAPDH|ACTB|A1BG|A2M|CDKN\d[A-D]|SLC\d+A\d+"
    r"|COL\d+A\d|C\d+ORF\d+|HOX[A-D]\d+|ABC[A-G]\d+|(ZNF|KRT|RP[LS]|MMP|CXCL|TMEM|CCDC|SOX)\d+)(?![A-Z\d])",
    flags=re.IGNORECASE,
)
PATIENT_CORNER = _pattern(r"(bcr)?(patient|case|subject|participant|donor)|sample.+|.*barcode")
FEATURE_CORNER = _pattern(
    r"feature|gene|probe|protein|mi?rna|cpg|symbol|hugo|entrez|ensembl|transcript|metabolite|attribname|idref"
    r"|hybridizationref|compositeelementref"
)
PLAIN_SAMPLE = _pattern(
    r"(s|pt|pat|patient|sample|subj|subject|case|donor|tumou?r)[-_. ]?\d+", r"p[-_.]?\d{1,4}$"
)
PLAIN_FEATURE = _pattern(r"(g|f|gene|feat|feature|probe|prot|protein|mi?rna|cpg|meth|methylation)[-_. ]?\d+")


def stated_orientation(orientation: str | None) -> bool | None:
    """Whether the option puts patients in rows."""
    if orientation is None or orientation == "auto":
        return None
    if not (match := STATED.fullmatch(column_key(orientation))):
        raise InputError(
            f"orientation={orientation!r} is not known. Use patients_in_rows or features_in_rows."
        )
    return (match[2] == "rows") != (match[1] in ("feature", "gene"))


def orient(tables: Mapping[str, Table], patients: Iterable[str] = (), features: Iterable[str] = ()) -> None:
    """Set `patients_in_rows` of each table (keyed by file name), from the strongest evidence to the weakest.

    `patients` and `features` are ids known from elsewhere: a clinical table, a fitted model.
    """
    known, features = set(patient_ids(patients)), set(features)
    rules: list[Callable[[Table], bool | None]] = [
        lambda table: None,  # known patients alone
        lambda table: _rows_if(*(_share(axis, PUBLIC_SAMPLE) for axis in table.frame.axes)),
        lambda table: _rows_if(*(axis.isin(features).mean() for axis in table.frame.axes[::-1])),
        lambda table: _rows_if(*(_share(axis, PUBLIC_FEATURE) for axis in table.frame.axes[::-1])),
        _by_corner,
        lambda table: _rows_if(*(_gene_symbols(axis) for axis in table.frame.axes[::-1])),
        _by_plain_names,
        lambda table: _by_shared_axis(table, [other for other in tables.values() if other is not table]),
    ]
    for rule in rules:
        for table in tables.values():
            if table.patients_in_rows is None:
                table.patients_in_rows = _by_known_patients(table, known, tables.values())
            if table.patients_in_rows is None:
                table.patients_in_rows = rule(table)
    for source, table in tables.items():
        if table.patients_in_rows is None:
            rows, columns = (examples(axis[:2]) for axis in table.frame.axes)
            raise InputError(
                f"{source}: cannot tell whether the patients are its rows ({rows}) or its columns "
                f"({columns}). Set orientation (data.orientation on the command line) to patients_in_rows "
                "or features_in_rows."
            )


def _rows_if(for_rows: float, for_columns: float) -> bool | None:
    """The side that has clearly more evidence."""
    return (
        bool(for_rows > for_columns) if max(for_rows, for_columns) > 2 * min(for_rows, for_columns) else None
    )


def _probe(axis: pd.Index) -> pd.Index:
    return axis[:: 1 + len(axis) // 2000]


def _share(axis: pd.Index, pattern: re.Pattern[str]) -> float:
    """The share of names that match, if they are more than chance."""
    share = sum(bool(pattern.match(str(name))) for name in _probe(axis)) / len(_probe(axis))
    return share if share >= 0.3 else 0.0


def _gene_symbols(axis: pd.Index) -> int:
    return sum(bool(GENE_SYMBOL.match(str(name))) for name in _probe(axis))


def _by_known_patients(table: Table, known: set[str], tables: Iterable[Table]) -> bool | None:
    for other in tables:
        if other.patients_in_rows is not None:
            known = known | set(patient_ids(other.frame.axes[not other.patients_in_rows]))
    return (
        _rows_if(*(patient_ids(_probe(axis)).isin(known).mean() for axis in table.frame.axes))
        if known
        else None
    )


def _by_corner(table: Table) -> bool | None:
    """The header's first cell names the rows. Xena writes 'sample' over genes, so that word does not tell."""
    corner = column_key(table.frame.index.name or "")
    return _rows_if(bool(PATIENT_CORNER.match(corner)), bool(FEATURE_CORNER.match(corner)))


def _by_plain_names(table: Table) -> bool | None:
    rows, columns = table.frame.axes
    return _rows_if(
        _share(rows, PLAIN_SAMPLE) + _share(columns, PLAIN_FEATURE),
        _share(columns, PLAIN_SAMPLE) + _share(rows, PLAIN_FEATURE),
    )


def _by_shared_axis(table: Table, others: list[Table]) -> bool | None:
    """Patients are in every table, and features at most in some."""
    undecided = [other.frame.axes for other in others if other.patients_in_rows is None]
    if not undecided:
        return None
    return _rows_if(
        *(
            min(max(axis.isin(theirs).mean() for theirs in axes) for axes in undecided)
            for axis in table.frame.axes
        )
    )
