"""Joining cohorts on their shared features."""

import numpy as np
import pandas as pd
import pytest

import stratify
from stratify.data.clinical.columns import tidy_clinical
from stratify.data.prepare.preprocessor import Preprocessor
from stratify.data.synthetic import make_cohort
from stratify.errors import InputError

ONE, OTHER = (
    make_cohort(n, 2, n_features=widths, seed=n) for n, widths in [(60, (40, 20, 20)), (50, (30, 20))]
)


def with_omics(cohort, **omics):
    return stratify.Cohort(omics, cohort.clinical, time_unit=cohort.time_unit)


def calls(cohort, genes):
    values = np.random.default_rng(len(cohort)).random((len(cohort), len(genes))) < 0.3
    return pd.DataFrame(values, cohort.patients, genes).astype(float)


def test_each_cohort_is_prepared_and_scaled_on_its_own_and_stays_so():
    logged = with_omics(
        OTHER, mrna=np.log2(OTHER.omics["mrna"] + 1).iloc[:, ::-1], mirna=OTHER.omics["mirna"] * 3
    )
    joined = stratify.concat({"counts": ONE, "logged": logged})
    assert {name: frame.shape for name, frame in joined.omics.items()} == {
        "mrna": (110, 30),
        "mirna": (110, 20),
    }
    assert joined.clinical["cohort"].tolist() == ["counts"] * 60 + ["logged"] * 50
    assert joined.patients[[0, 60]].tolist() == ["counts:P01", "logged:P01"]
    assert any("Left out methylation" in note for note in joined.notes)
    for name, cohort in {"counts": ONE, "logged": logged}.items():
        alone = Preprocessor().fit_transform(cohort)
        wanted = pd.DataFrame(alone.omics["mrna"].numpy(), columns=alone.features["mrna"])
        wanted = (wanted - wanted.mean()) / wanted.std(ddof=0)
        found = joined.where({"cohort": name}).omics["mrna"]
        assert np.allclose(found, wanted[found.columns], atol=1e-4)
    prepared = Preprocessor().fit_transform(joined)
    assert set(prepared.kinds.values()) == {"continuous"}
    assert np.allclose(prepared.omics["mrna"], joined.omics["mrna"])


def test_genes_are_matched_under_any_name_and_calls_stay_calls():
    one = with_omics(ONE, mutations=calls(ONE, ["TP53", "KRAS", "EGFR"]))
    table = calls(OTHER, ["3845", "7157", "672"]).assign(**{"7157": 0.0})
    other = stratify.Cohort({"mutation": table.rename(index="B{}".format)})
    joined = stratify.concat({"a": one, "b": other})
    assert joined.kinds == {"mutations": "binary"} and joined.patients[[0, 60]].tolist() == ["P01", "BP01"]
    assert list(joined.omics["mutations"]) == ["TP53", "KRAS"]
    assert np.array_equal(joined.omics["mutations"][60:], table[["7157", "3845"]])


def test_a_cohort_s_choice_of_features_holds():
    joined = stratify.concat({"a": ONE, "b": OTHER.choose_features({"mrna": ["mrna_2", "mrna_7"]})})
    assert list(joined.omics["mrna"]) == ["mrna_2", "mrna_7"] and joined.omics["mirna"].shape[1] == 20


def test_times_get_one_unit_and_age_one_name():
    clinical = OTHER.clinical.rename(columns={"age": "age_at_diagnosis"}).assign(
        time=OTHER.clinical["time"] / 365.25, cohort="trial"
    )
    clinical.attrs = {"time_unit": "years"}
    joined = stratify.concat({"a": ONE, "b": OTHER.with_clinical(clinical)})
    assert joined.time_unit == "days" and joined.clinical["former_cohort"].count() == 50
    for column in ("time", "age"):
        assert np.allclose(joined.clinical[column], [*ONE.clinical[column], *OTHER.clinical[column]])


def test_times_without_a_unit_are_not_pooled_with_those_in_another():
    def timed(cohort, longest, unit=None):
        time = cohort.clinical["time"] / cohort.clinical["time"].max() * longest
        table = pd.DataFrame(
            {"time": time.to_numpy(), "event": cohort.clinical["event"].to_numpy()}, time.index
        )
        return stratify.Cohort(cohort.omics, table, time_unit=unit)

    joined = stratify.concat({"a": timed(ONE, 100, "months"), "b": timed(OTHER, 3652.5)})
    assert joined.clinical.groupby("cohort")["time"].max().tolist() == pytest.approx([100, 120], rel=1e-3)
    assert stratify.concat({"a": timed(ONE, 900), "b": timed(OTHER, 3000)}).clinical["time"].max() == 3000
    alive = OTHER.with_clinical(OTHER.clinical.assign(event=False))
    assert len(stratify.concat({"a": ONE, "b": alive})) == 110
    for first in (timed(ONE, 3000), timed(ONE, 10, "years"), timed(ONE, 10)):
        with pytest.raises(InputError, match="no stated unit and run to"):
            stratify.concat({"a": first, "b": timed(OTHER, 120)})


def test_cohorts_that_cannot_be_joined_are_refused():
    def with_endpoint(cohort, name):
        table = cohort.clinical.rename(columns={"time": f"{name}.time", "event": name})
        return stratify.Cohort(cohort.omics, tidy_clinical(table.copy(), "clinical", endpoint=name))

    mrna = OTHER.omics["mrna"]
    cases = {
        "share 20 patients": ONE.select(ONE.patients[:20]),
        "No omic is in every cohort": with_omics(OTHER, protein=mrna),
        "No feature of mrna": with_omics(OTHER, mrna=mrna.add_prefix("probe_")),
        "0/1 calls in 'b'": with_omics(OTHER, mrna=(mrna > mrna.median()).astype(float)),
        "has 5 patients": OTHER.select(OTHER.patients[:5]),
        "would leak": with_omics(OTHER, mrna=mrna.assign(mrna_3=OTHER.clinical["time"])),
    }
    for message, other in cases.items():
        with pytest.raises(InputError, match=message):
            stratify.concat({"a": ONE, "b": other})
    with pytest.raises(InputError, match="a has OS, b has PFI"):
        stratify.concat({"a": with_endpoint(ONE, "OS"), "b": with_endpoint(OTHER, "PFI")})
    for wrong in ([ONE, OTHER], {}, ONE.omics):
        with pytest.raises(InputError, match="cohorts by name"):
            stratify.concat(wrong)
