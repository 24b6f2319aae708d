import numpy as np
import pandas as pd
import pytest

from stratify import Cohort, InputError, read_clinical
from stratify.data.clinical.columns import find_column, standard_name, tidy_clinical
from stratify.data.clinical.covariates import usual_covariates
from stratify.data.clinical.endpoints import is_survival_column
from stratify.data.clinical.survival import has_survival, survival_of

N = 30
IDS = [f"P{n:02}" for n in range(N)]
DAYS = np.random.default_rng(0).integers(40, 3000, N).astype(float)
MONTHS = DAYS / 30.4375
EVENT = (np.arange(N) % 3 == 0).astype(int)
DEAD = EVENT == 1
VITAL = np.where(DEAD, "Dead", "Alive")
FIRST = np.arange(N) < 6


def only(rows, values):
    return pd.Series(values).where(rows).to_numpy()


def tidy(columns, **options):
    """Tidy a table, and check that doing so again changes nothing."""
    table = tidy_clinical(pd.DataFrame(columns, IDS), "clinical.csv", **options)
    again = tidy_clinical(table.copy(), "another name")
    pd.testing.assert_frame_equal(again, table, check_column_type=False)
    assert again.attrs == table.attrs
    return table


def notes(table):
    return " ".join(table.attrs["notes"])


def assert_survival(table, time=DAYS, unit="days"):
    np.testing.assert_allclose(table["time"], time, rtol=0.01)
    np.testing.assert_array_equal(table["event"], EVENT)
    assert table.attrs["time_unit"] == unit


@pytest.mark.parametrize(
    ("time", "event", "unit"),
    [
        ("os.time", "os.event", "days"),
        ("overall survival (days):ch1", "os_event:ch1", "days"),
        ("donor_survival_time", "donor_vital_status", "days"),
        ("days_to_last_followup", "Overall_Survival_Status", "days"),
        ("OS (d)", "Death", "days"),
        ("time_to_death", "dead", None),
        ("OS", "status", None),
        ("OS", "Censor (alive=0; dead=1)", None),
        ("futime", "fustat", None),
        ("t.os", "e.os", None),
    ],
)
def test_names_of_one_time_and_one_event(time, event, unit):
    table = tidy({time: DAYS, event: EVENT})
    assert_survival(table, unit=unit)
    assert is_survival_column(time) and is_survival_column(event)
    assert "not used" not in notes(table)


@pytest.mark.parametrize(
    "names",
    [
        ("demographic.days_to_death", "diagnoses.days_to_last_follow_up", "demographic.vital_status"),
        ("days_to_death", "follow_ups.days_to_follow_up", "vital_status"),
        ("days_to_death.demographic", "days_to_last_follow_up.diagnoses", "vital_status.demographic"),
        ("patient.days_to_death", "last_contact_days_to", "patient.vital_status"),
    ],
)
def test_the_dead_and_the_living_have_their_own_columns(names):
    values = only(DEAD, DAYS), DAYS - 30 * EVENT, VITAL
    assert_survival(tidy(dict(zip(names, values, strict=True))))
    assert all(map(is_survival_column, names))


def test_death_and_follow_up_in_different_units():
    assert_survival(tidy({"days_to_death": only(DEAD, DAYS), "follow_up_months": MONTHS, "status": VITAL}))


@pytest.mark.parametrize(
    "name",
    [
        *("OSM", "OS9", "iNOS", "MOS", "FUS", "FUT1", "DSS1", "STAT1", "TTR", "AGER", "GOBP_CELL_DEATH"),
        *("menopause_status", "ER_status", "days_to_birth", "days_in_hospital", "OS.1", "recurrence", "unit"),
    ],
)
def test_genes_and_baseline_columns_are_not_survival(name):
    assert not is_survival_column(name)


def test_a_time_goes_with_the_event_of_its_own_endpoint():
    columns = {"Time": np.arange(N) % 4, "event_free_survival_days": DAYS / 2, "EFS": 1 - EVENT}
    columns |= {"status": 1 - EVENT, "OS_DAYS": DAYS, "OS_STATUS": EVENT}
    table = tidy(columns)
    assert_survival(table)
    assert "not used for survival: 'Time', 'event_free_survival_days', 'EFS', 'status'" in notes(table)
    for options in (
        {"endpoint": "EFS"},
        {"time_column": "event_free_survival_days"},
        {"event_column": "EFS"},
    ):
        np.testing.assert_array_equal(tidy(columns, **options)[["time", "event"]].T, [DAYS / 2, 1 - EVENT])
    assert_survival(tidy({"TTF_days": DAYS, "TTF_status": EVENT}, endpoint="TTF"))


@pytest.mark.parametrize(
    "names",
    [("PFS_MONTHS", "status"), ("time", "DFS_STATUS"), ("OS_MONTHS", "PFS"), ("os_x", "date of death")],
)
def test_columns_that_make_no_pair_are_named(names):
    table = tidy(dict(zip(names, (MONTHS, EVENT), strict=True)))
    assert "event" not in table
    assert all(repr(name) in notes(table) for name in names)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"OS_days": DAYS, "PFS_days": DAYS, "status": EVENT}, "'status' may go with 'OS_days' or with 'PFS"),
        ({"time": DAYS, "OS": EVENT, "PFS": EVENT}, "'time' may go with"),
        ({"OS": DAYS, "Censor": EVENT}, "'Censor' is ambiguous"),
        ({"survival_days": DAYS, "overall_survival": 1 - EVENT}, "'overall_survival' is ambiguous"),
        ({"time": 20160401 + np.arange(N), "event": EVENT}, "are dates"),
        ({"time": [f"2016-04-{n + 1:02}" for n in range(N)], "event": EVENT}, "are dates"),
        ({"time": pd.date_range("2016-04-06", periods=N), "event": EVENT}, "are dates"),
        ({"OS": "06/04/2016", "status": EVENT}, "are dates"),
        ({"OS_days": 41000 + DAYS, "OS": EVENT}, "are dates"),
        ({"time": 1990 + np.arange(N), "event": EVENT}, "are dates"),
        ({"OS_MONTHS": np.where(FIRST, MONTHS, DAYS), "OS": EVENT}, "over 100 years"),
        ({"time": DAYS, "event": EVENT, "unit": np.where(FIRST, "days", "cycles")}, "'days', 'cycles'"),
    ],
)
def test_unclear_or_impossible_survival_is_refused(columns, cause):
    with pytest.raises(InputError, match=rf"clinical\.csv.*{cause}"):
        tidy(columns)
    assert "event" not in tidy(columns, endpoint="none")


def test_values_or_a_legend_settle_an_event():
    assert_survival(tidy({"OS_days": DAYS, "PFS_days": DAYS / 2, "status": VITAL}))
    assert_survival(tidy({"OS_days": DAYS, "status (0=dead, 1=alive)": 1 - EVENT}))
    assert_survival(tidy({"OS": DAYS, "Censor": EVENT}, event_column="Censor", event_value=1), unit=None)


@pytest.mark.parametrize(("time", "unit"), [("OS.time", "OS.unit"), ("time", "time_unit"), ("OS", "Unit")])
def test_each_rows_unit_is_converted(time, unit):
    units = np.where(FIRST, "Months", "day")
    table = tidy({time: np.where(FIRST, MONTHS, DAYS), "event": EVENT, unit: units})
    assert_survival(table)
    assert "converted to days" in notes(table)


@pytest.mark.parametrize(
    ("others", "unit"),
    [
        ({"survival_months": MONTHS.round(1), "vital_status": VITAL}, "days"),
        ({"survival_months": only(FIRST, MONTHS), "vital_status": only(FIRST, VITAL)}, "days"),
        ({"futime": MONTHS, "fustat": EVENT}, "days"),
    ],
)
def test_another_pair_fills_gaps(others, unit):
    table = tidy({"OS_days": only(~FIRST, DAYS), "OS": only(~FIRST, EVENT)} | others)
    assert_survival(table, unit=unit)
    assert "filled in from" in notes(table)


@pytest.mark.parametrize(
    "others",
    [
        {"survival_days": DAYS / 2, "vital_status": VITAL},
        {"survival_days": DAYS, "vital_status": VITAL[::-1]},
        {"futime": only(FIRST, DAYS), "fustat": EVENT},
        {"DSS_days": DAYS, "DSS": EVENT},
    ],
)
def test_a_pair_that_may_differ_fills_nothing(others):
    table = tidy({"OS_days": only(~FIRST, DAYS), "OS": only(~FIRST, EVENT)} | others)
    assert table["time"].isna().sum() == FIRST.sum()
    assert all(repr(name) in notes(table) for name in others)


def test_the_last_follow_up_fills_the_gaps_of_the_living():
    columns = {"donor_survival_time": only(DEAD, DAYS), "donor_interval_of_last_followup": DAYS - 35 * EVENT}
    assert_survival(tidy(columns | {"donor_vital_status": VITAL}))


def test_sentinels_are_missing_and_real_values_stay():
    ages, one = 40 + np.arange(N), np.arange(N) == 0
    gaps = {"time": (DAYS, 99999), "age": (ages, -999), "bmi": (ages / 2, -1), "size": (ages, 999)}
    real = {
        "days_in_trial": (DAYS, 999),
        "loss": (EVENT, -1),
        "change": (DAYS - 1500, -99),
        "id": (ages, 999),
    }
    columns = {name: np.where(one, code, values) for name, (values, code) in (gaps | real).items()}
    table = tidy(columns | {"event": EVENT})
    assert list(table.columns[table.isna().any()]) == list(gaps)
    assert "99999 in 'time' (1 row); -999 in 'age'" in notes(table)


@pytest.mark.parametrize(("timed", "cause"), [(DEAD, "all 20 censored"), (~DEAD, "all 10 patients with an")])
def test_survival_of_only_the_dead_or_only_the_living_is_not_analysed(timed, cause):
    clinical = pd.DataFrame({"time": only(timed, DAYS), "event": EVENT}, IDS)
    cohort = Cohort({"mrna": np.ones((N, 2))}, clinical)
    assert not has_survival(cohort)
    assert cause in " ".join(cohort.notes)
    with pytest.raises(InputError, match=cause):
        survival_of(cohort)


@pytest.mark.parametrize(
    "names",
    [
        ["demographic.age_at_index", "demographic.gender", "diagnoses.ajcc_pathologic_stage"],
        ["age_at_index.demographic", "gender.demographic", "ajcc_pathologic_stage.diagnoses"],
        ["donor_age_at_diagnosis", "donor_sex", "donor_tumour_stage_at_diagnosis"],
        ["age (years):ch1", "Sex:ch1", "stage:ch1"],
    ],
)
def test_age_sex_and_stage_under_a_portals_affixes(names):
    table = tidy(dict(zip(names, (40 + np.arange(N), ["f", "m"] * 15, ["I", "II", "III"] * 10), strict=True)))
    assert usual_covariates(table) == names
    assert [find_column(table, name).name for name in ("age", "sex", "stage")] == names
    assert [standard_name(name) for name in (*names, "site")] == ["age", "sex", "stage", None]


@pytest.mark.parametrize("prefix", ["cases.", "case_"])
def test_the_submitters_id_is_preferred_to_a_project_or_a_uuid(tmp_path, prefix):
    uuids = [f"{n:08x}-0000-4000-8000-000000000000" for n in range(N)]
    columns = {"project.project_id": "TCGA-X", "case_id": uuids, f"{prefix}submitter_id": IDS, "age": 50}
    pd.DataFrame(columns).to_csv(tmp_path / "clinical.csv", index=False)
    assert list(read_clinical(tmp_path / "clinical.csv").index) == IDS


def test_full_width_text_and_a_final_period_make_no_new_value():
    table = tidy({"sex": ["male", "Male.", "\uff4dale"] * 10, "age": ["50", "\uff16\uff10", "NA"] * 10})
    assert set(table["sex"]) == {"male"}
    assert table["age"].mean() == 55


@pytest.mark.parametrize(
    ("names", "options", "endpoint"),
    [
        (("time", "event"), {}, None),
        (("OS_MONTHS", "OS_STATUS"), {}, "os"),
        (("DSS.time", "DSS"), {"endpoint": "DSS"}, "dss"),
        (("OS_MONTHS", "DSS_STATUS"), {"time_column": "OS_MONTHS", "event_column": "DSS_STATUS"}, "dss"),
        (("t", "e"), {"endpoint": "DSS", "time_column": "t", "event_column": "e"}, "dss"),
    ],
)
def test_a_cohort_and_its_selections_know_their_endpoint(names, options, endpoint):
    table = tidy(dict(zip(names, (MONTHS, EVENT), strict=True)), **options)
    cohort = Cohort({"mrna": pd.DataFrame(np.random.default_rng(1).normal(size=(N, 3)), IDS)}, table)
    assert cohort.endpoint == cohort.select(IDS[:9]).endpoint == endpoint
