"""What a cBioPortal study says of its data files: their types, and which samples were sequenced."""

import re
from pathlib import Path

from stratify.data.io.formats.text import Row, open_text

Meta = dict[str, str]

PROFILES = ("COPY_NUMBER_ALTERATION", "MRNA_EXPRESSION", "MUTATION_EXTENDED", "METHYLATION", "PROTEIN_LEVEL")
MOLECULAR_ASSAY = re.compile(r"METHYL|PHOSPHO|PROTE|METABOL|RNA")
NO_VALUES = ("SEG", "P-VALUE", "Q-VALUE", "CATEGORICAL")
# The names that studies give to such files, for a folder without meta files.
NO_PROFILE_NAME = re.compile(
    r"data_(timeline|sv|fusion|structural|gene_(panel_)?matrix|gene_panel|resource|armlevel|gistic_genes|mutsig"
    r"|mutations_uncalled|cancer_type|genetic_ancestry|treatment|drug_treatment|.*pd_annotations|.*[pq]_?val)"
    r"|.*[_.]seg(\.txt)?$|cancer_type"
)
COPY_NUMBER_NAME = re.compile(r"data_(.*_)?cna[_.]")
MAX_META_BYTES = 10_000_000


def read_fields(path: Path) -> Meta:
    """The lines `name: value` of a meta file, a case list or a gene panel."""
    if not path.is_file() or path.stat().st_size > MAX_META_BYTES:
        return {}
    with open_text(path) as stream:
        return {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in stream)}


def study_meta(folder: Path) -> dict[str, Meta]:
    """The meta files, by the name of the data file that each describes."""
    metas = map(read_fields, sorted({*folder.glob("meta_*.txt"), *folder.glob("*_meta.txt")}))
    return {meta["data_filename"]: meta for meta in metas if "data_filename" in meta}


def is_clinical(meta: Meta) -> bool:
    return meta.get("datatype", "").upper() in ("PATIENT_ATTRIBUTES", "SAMPLE_ATTRIBUTES")


def holds_no_profile(path: Path, meta: Meta) -> bool:
    if not meta or is_clinical(meta):
        return not meta and bool(NO_PROFILE_NAME.match(path.name.lower()))
    is_matrix = _type(meta) in (*PROFILES, "GENERIC_ASSAY", "GENESET_SCORE")
    return not is_matrix or meta.get("datatype", "").upper() in NO_VALUES


def derived_profiles(files: dict[str, Path], metas: dict[str, Meta]) -> list[str]:
    """The omics that repeat another: z-scores, further forms of the copy numbers, and scores computed from them."""
    described = {name: metas.get(file.name, {}) for name, file in files.items()}
    z_scores = [
        n for n, meta in described.items() if meta.get("datatype") == "Z-SCORE" or "_zscores" in n.lower()
    ]
    derived = []
    for name in z_scores:
        stem, kind = name.lower().partition("_zscores")[0], _type(described[name])
        for other, meta in described.items():
            same_name = other.lower().partition("_zscores")[0] in (stem, stem.removesuffix("_median"))
            is_source = other not in z_scores or z_scores.index(other) < z_scores.index(name)
            if is_source and (same_name or (kind and kind == _type(meta))):
                derived.append(name)
                break
    copy_numbers = [
        name
        for name, meta in described.items()
        if _type(meta) == PROFILES[0] or (not meta and COPY_NUMBER_NAME.match(files[name].name.lower()))
    ]
    # The portal itself shows the discrete calls.
    copy_numbers.sort(
        key=lambda name: (not described[name].get("datatype", "").startswith("DISCRETE"), len(name))
    )
    scores = [
        name
        for name, meta in described.items()
        if meta
        and _type(meta) not in PROFILES
        and not MOLECULAR_ASSAY.search(meta.get("generic_assay_type", ""))
    ]
    derived = list(dict.fromkeys([*derived, *copy_numbers[1:], *scores]))
    return derived if len(derived) < len(files) else []


def sequenced_samples(maf: Path, comments: list[Row]) -> list[str]:
    """Samples that were sequenced, by a comment in the MAF or by the study's case list."""
    stated = (re.match(r"#\s*sequenced_samples:(.*)", " ".join(row)) for row in comments)
    lists = [match[1] for match in stated if match]
    lists += [
        read_fields(file).get("case_list_ids", "") for file in maf.parent.glob("case_lists/*sequenced*")
    ]
    return " ".join(lists).split()


def _type(meta: Meta) -> str:
    return meta.get("genetic_alteration_type", "").upper()
