"""Decide which axis of each table holds the patients."""

import re
from collections.abc import Callable, Iterable, Mapping

import pandas as pd

from stratify.data.clinical.endpoints import column_key
from stratify.data.ids import id_key, patient_ids
from stratify.data.io.formats.table import Table
from stratify.data.prepare.features import match_features
from stratify.data.wording import examples
from stratify.errors import InputError

Rule = Callable[[Table], bool | None]  # whether the patients are in rows, or None if it cannot tell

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
    r"(s|pt|pat|patient|sample|subj|subject|case|donor|tumou?r)[-_. ]?\d+", r"(?-i:P\d{1,4}|p0\d+)$|p[-_.]\d+"
)
PLAIN_FEATURE = _pattern(
    r"(g|f|gene|feat|feature|probe|cpg)[-_. ]?\d+",
    r"((mi?)?rna|expr|prot|protein|meth|methyl|methylation|cn[av]|omic\d*)[-_. ]?(f|g|gene|feat|feature)?_?\d+",
)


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
    known, trained = set(patient_ids(patients)), pd.Index(list(features), dtype=str).unique()
    certain: list[Rule] = [
        lambda table: None,  # known patients alone
        lambda table: _rows_if(*(_share(axis, PUBLIC_SAMPLE) for axis in table.frame.axes)),
        lambda table: _by_known_features(table, trained),
        lambda table: _rows_if(*(_share(axis, PUBLIC_FEATURE) for axis in table.frame.axes[::-1])),
        lambda table: _by_other_spellings(table, known, tables.values()),
    ]
    likely: list[Rule] = [_by_names, lambda table: _by_shared_axis(table, tables.values())]
    for rule in (*certain, *likely):
        for source, table in tables.items():
            if table.patients_in_rows is None:
                table.patients_in_rows = _by_known_patients(table, known, tables.values())
            if table.patients_in_rows is None and (in_rows := rule(table)) is not None:
                table.patients_in_rows = in_rows
                if rule in likely:
                    table.notes.append(
                        f"{source}: the patients are taken to be its {'rows' if in_rows else 'columns'} "
                        f"({examples(table.frame.axes[not in_rows], 2)}). If they are not, set orientation."
                    )
    for source, table in tables.items():
        if table.patients_in_rows is None:
            raise _undecided(source, tables, known, has_model=len(trained) > 0)


def _undecided(source: str, tables: Mapping[str, Table], known: set[str], *, has_model: bool) -> InputError:
    """No option helps a table that has no id in common with the others, so that cause comes first."""
    axes = tables[source].frame.axes
    rows, columns = (examples(axis[:2]) for axis in axes)
    others = {name: _possible_patients(table) for name, table in tables.items() if name != source}
    others = others or ({"the clinical table": pd.Index(sorted(known))} if known else {})
    if others and not any(patient_ids(axis).isin(ids).any() for axis in axes for ids in others.values()):
        other = next(iter(others))
        return InputError(
            f"{source} shares no patient with {other}: its rows are named like {rows} and its columns like "
            f"{columns}, their ids like {examples(others[other][:2])}. Use the same ids in every file."
        )
    return InputError(
        f"{source}: cannot tell whether the patients are its rows ({rows}) or its columns ({columns}). "
        "Set orientation (data.orientation on the command line) to patients_in_rows or features_in_rows."
        + (" If its features have other names than the model's, give a feature_map." if has_model else "")
    )


def _possible_patients(table: Table) -> pd.Index:
    rows, columns = table.frame.axes
    if table.patients_in_rows is None:
        return patient_ids([*rows, *columns])
    return patient_ids(rows if table.patients_in_rows else columns)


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
            known = known | set(_possible_patients(other))
    return (
        _rows_if(*(patient_ids(_probe(axis)).isin(known).mean() for axis in table.frame.axes))
        if known
        else None
    )


def _by_other_spellings(table: Table, known: set[str], tables: Iterable[Table]) -> bool | None:
    settled = (other for other in tables if other.patients_in_rows is not None)
    keys = {id_key(name) for name in known.union(*map(_possible_patients, settled))}
    if not keys:
        return None
    return _rows_if(*(_probe(axis).astype(str).map(id_key).isin(keys).mean() for axis in table.frame.axes))


def _by_known_features(table: Table, features: pd.Index) -> bool | None:
    if features.empty:
        return None
    axes = [_probe(axis).astype(str) for axis in table.frame.axes[::-1]]
    return _rows_if(*(len(set(match_features(axis, features)[0])) / len(axis) for axis in axes))


def _by_names(table: Table) -> bool | None:
    """Each of these signs can mislead, so they vote."""
    rows, columns = table.frame.axes
    # The header's first cell names the rows. Xena writes 'sample' over genes, so that word does not tell.
    corner = column_key(rows.name or "")
    votes = [
        _rows_if(bool(PATIENT_CORNER.match(corner)), bool(FEATURE_CORNER.match(corner))),
        _rows_if(_gene_symbols(columns), _gene_symbols(rows)),
        _rows_if(_share(rows, PLAIN_SAMPLE), _share(columns, PLAIN_SAMPLE)),
        _rows_if(_share(columns, PLAIN_FEATURE), _share(rows, PLAIN_FEATURE)),
    ]
    lead = votes.count(True) - votes.count(False)
    return lead > 0 if lead else None


def _by_shared_axis(table: Table, tables: Iterable[Table]) -> bool | None:
    """Patients are in every table, and features at most in some."""
    undecided = [
        other.frame.axes for other in tables if other is not table and other.patients_in_rows is None
    ]
    if not undecided:
        return None
    return _rows_if(
        *(
            min(max(axis.isin(theirs).mean() for theirs in axes) for axes in undecided)
            for axis in table.frame.axes
        )
    )
