"""Mutations, gene panels and meta files, by cBioPortal's rules."""

import numpy as np
import pandas as pd
import pytest
from cohort_files import PATIENTS, omic, read_as_advised, write
from sklearn.metrics import adjusted_rand_score

from stratify import InputError, Stratifier, read_cohort, read_omic

MAF = ["Hugo_Symbol", "Variant_Classification", "Tumor_Sample_Barcode", "Mutation_Status"]


def meta(file, kind, datatype, more=""):
    return f"genetic_alteration_type: {kind}\ndatatype: {datatype}\ndata_filename: {file}\n{more}"


def test_variant_classes_and_the_studys_own_filter(tmp_path):
    counted = [
        "Missense_Mutation",
        "Splice_Region",
        "Targeted_Region",
        "stop_gained",
        "splice_region_variant,intron_variant",
    ]
    silent = ["Silent", "lincRNA", "synonymous_variant", "intron_variant", "5'Flank", "3_prime_UTR_variant"]
    rows = [[name, name, "S1", "Somatic"] for name in counted + silent] + [["TERT", "5'Flank", "S1", ""]]
    rows += [
        [status, "Missense_Mutation", "S1", status] for status in ("Wildtype", "LOH", "None", "Germline")
    ]
    path = write(tmp_path, {"m.maf": pd.DataFrame(rows, columns=MAF)}) / "m.maf"
    assert set(read_omic(path)) == {*counted, "TERT", "Germline"}
    write(
        tmp_path,
        {"meta_m.txt": meta("m.maf", "MUTATION_EXTENDED", "MAF", "variant_classification_filter: Silent")},
    )
    assert set(read_omic(path)) == {*counted, *silent[1:], "TERT", "Germline"}


def test_a_repeated_header_is_no_patient(tmp_path):
    parts = ["#version 1\n" + "\t".join(MAF) + f"\nTP53\tMissense_Mutation\t{name}\t\n" for name in "AB"]
    assert read_omic(write(tmp_path, {"m.maf": "".join(parts)}) / "m.maf").to_dict() == {
        "TP53": {"A": 1, "B": 1}
    }


def test_a_list_of_variants_under_other_names(tmp_path):
    rows = [
        [f"MU{n}", f"DO{n // 2}", n, kind, f"G{n % 3}"]
        for n, kind in enumerate(["stop_gained", "intron_variant"] * 3)
    ]
    table = pd.DataFrame(rows, columns=["mutation_id", "donor_id", "start", "consequence", "gene_affected"])
    calls = read_as_advised(write(tmp_path, {"ssm.tsv": table}), "list of variants").omics["ssm"]
    assert (
        calls.idxmax(axis=1).to_dict() == {"DO0": "G0", "DO1": "G2", "DO2": "G1"} and calls.sum().sum() == 3
    )


@pytest.mark.parametrize("stated_in", ["data_gene_panel_matrix.txt", "data_clinical_sample.txt"])
@pytest.mark.parametrize("n_small", [12, 40])
def test_the_panel_does_not_become_the_subtype(tmp_path, stated_in, n_small):
    genes, panels = [f"G{n}" for n in range(100)], ["SMALL"] * n_small + ["LARGE"] * (80 - n_small)
    calls = np.random.default_rng(0).random((80, 100)) < 0.2
    calls[:n_small, 40:] = False
    rows = [[genes[gene], "Missense_Mutation", f"S{sample}", ""] for sample, gene in np.argwhere(calls)]
    column = "mutations" if "matrix" in stated_in else "SEQ_ASSAY_ID"
    listing = pd.DataFrame({"SAMPLE_ID": [f"S{n}" for n in range(80)], column: panels})
    write(tmp_path, {"data_mutations.txt": pd.DataFrame(rows, columns=MAF), stated_in: listing})
    with pytest.raises(InputError, match=r"several gene panels \('LARGE', 'SMALL'\)"):
        read_cohort(tmp_path)
    for name, size in (("SMALL", 40), ("LARGE", 100)):
        write(
            tmp_path,
            {f"data_gene_panel_{name}.txt": f"stable_id: {name}\ngene_list:\t" + "\t".join(genes[:size])},
        )
    cohort = read_cohort(tmp_path)
    assert set(cohort.omics["mutations"]) == set(genes[:40])
    assert adjusted_rand_score(panels, Stratifier(2).fit(cohort).labels_) < 0.1


def test_meta_files_decide_what_is_an_omic(tmp_path):
    kinds = {
        "expression": ("MRNA_EXPRESSION", "CONTINUOUS"),
        "scaled": ("MRNA_EXPRESSION", "Z-SCORE"),
        "gistic": ("COPY_NUMBER_ALTERATION", "DISCRETE"),
        "ratios": ("COPY_NUMBER_ALTERATION", "LOG2-VALUE"),
        "gsva": ("GENESET_SCORE", "GSVA-SCORE"),
        "gsva_significance": ("GENESET_SCORE", "P-VALUE"),
        "rppa": ("PROTEIN_LEVEL", "Z-SCORE"),
    }
    for name, kind in kinds.items():
        write(tmp_path, {f"data_{name}.txt": omic().T, f"meta_{name}.txt": meta(f"data_{name}.txt", *kind)})
    people = {"people.txt": pd.DataFrame({"PATIENT_ID": PATIENTS, "AGE": 50})}
    write(tmp_path, people | {"meta_people.txt": meta("people.txt", "CLINICAL", "PATIENT_ATTRIBUTES")})
    cohort = read_cohort(tmp_path)
    assert list(cohort.omics) == ["expression", "gistic", "rppa"] and "AGE" in cohort.clinical
    assert list(read_cohort(tmp_path, omics=["ratios", "gsva"]).omics) == ["ratios", "gsva"]


def test_a_study_without_meta_files_and_with_stray_text(tmp_path):
    names = ("cna", "log2_cna", "linear_cna", "mrna", "gsva_pvalues", "cna_pd_annotations")
    write(tmp_path, {f"data_{name}.txt": omic().T for name in names})
    log = "2026-01-01 10:00:00,123 WARNING: data_mrna.txt: line 2: unknown gene\n" * 9
    write(tmp_path, {"validation.txt": log, "errors.txt": "", "genes.txt": "TP53\nKRAS\nMYC\n"})
    cohort = read_cohort(tmp_path)
    assert list(cohort.omics) == ["cna", "mrna"] and "validation.txt" in cohort.notes[0]
    with pytest.raises(InputError, match=r"broken\.txt has text in a numeric table"):
        read_cohort(write(tmp_path, {"broken.txt": "gene P000 P001 P002\na 1 2 3\nb 1 oops 3\nc 1 2 3\n"}))
