import numpy as np
import pandas as pd
import pytest

from stratify import InputError, read_clinical
from stratify.data.clinical.columns import find_column
from stratify.data.clinical.covariates import CovariateEncoder, usual_covariates
from stratify.data.clinical.id_column import find_id_column
from stratify.data.clinical.variables import as_variable, column_type
from stratify.data.io.tables import read_text_table


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "clinical.csv").write_text(content)
        return read_clinical(tmp_path / "clinical.csv", **options)

    return read


@pytest.mark.parametrize(
    ("content", "unit"),
    [
        ("id,time,event\n007,10.5,1\n1E5,20,0", None),
        ("Our study\n\nID;Time;Event\n007;10,5;TRUE\n;;\n1E5;20;FALSE\nSee the protocol", None),
        ("time,event,patient\n10.5,yes,007\n20,no,1E5", None),
        (",sample,time,status\n0,007,10.5,Dead\n1,1E5,20,alive", None),
        ("id,007,1E5\ntime,10.5,20\nevent,1,0", None),
        ("#a\tb\tc\n#x\ty\tz\nid\tOS_MONTHS\tOS_STATUS\n007\t10.5\t1:DECEASED\n1E5\t20\t0:LIVING", "months"),
        ("id,OS,OS.time,OS.unit\n007,1,10.5,days\n1E5,0,20,days", "days"),
        ("id,Overall Survival (Years),Overall Survival Status\n007,10.5,1\n1E5,20,0", "years"),
        ("id,vital_status,days_to_death,days_to_last_follow_up\n007,Dead,10.5,3\n1E5,Alive,'--,20", "days"),
    ],
)
def test_survival_as_people_write_it(read, content, unit):
    table = read(content)
    assert table[["time", "event"]].to_dict("split") == {
        "index": ["007", "1E5"],
        "columns": ["time", "event"],
        "data": [[10.5, 1], [20, 0]],
    }
    assert table.attrs["time_unit"] == unit


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("id,time,status\na,1,1\nb,2,2", {}, "coding of 'status' is ambiguous"),
        ("id,time,censored\na,1,1\nb,2,0", {}, "'censored' is ambiguous"),
        ("id,time,censored\na,1,1\nb,2,0", {"event_column": "censored"}, "ambiguous"),
        ("id,time,event\na,soon,1\nb,2,0", {}, "'a' is 'soon'"),
        ("id,time,event\na,1,1\nb,2,0", {"endpoint": "PFI"}, "endpoint 'PFI'"),
        ("id,OS_MONTHS,OS\na,1,1\nb,2,0", {"time_unit": "days"}, "in months, not days"),
        ("id,time,event\na,1,1\nb,2,0", {"event_value": "dead"}, "event_value=dead is not in"),
    ],
)
def test_survival_is_never_guessed(read, content, options, cause):
    with pytest.raises(InputError, match=rf"clinical\.csv.*{cause}"):
        read(content, **options)


def test_options_settle_survival(read):
    content = "id,time,status,censored,PFS_MONTHS,PFS_STATUS\na,1,1,1,3,1:PROGRESSION\nb,2,2,0,4,0:CENSORED"
    assert list(read(content, event_value=2)["event"]) == [0, 1]
    assert list(read(content, event_column="censored", event_value=0)["event"]) == [0, 1]
    assert read(content, endpoint="PFS")[["time", "event"]].to_numpy().tolist() == [[3, 1], [4, 0]]
    assert "time" not in read(content, endpoint="none")


def test_missing_values_and_types(read):
    table = read(
        "id,stage,grade,age,sex,code\na,Stage X,G1,[Not Available],male,01\nb,Stage IIB,GX,50,Male,02\n"
        "c,stage iv,G3,60.5,female,01"
    )
    assert table.isna().sum().to_dict() == {"stage": 1, "grade": 1, "age": 1, "sex": 0, "code": 0}
    assert table["sex"].nunique() == 2
    assert list(table.apply(column_type)) == ["ordered", "ordered", "numeric", "categorical", "categorical"]


def test_text_tables_keep_text(tmp_path):
    (tmp_path / "map.csv").write_text('A title\nid,note\n007,"two\nlines, quoted"\nNA,\n')
    assert read_text_table(tmp_path / "map.csv").to_numpy().tolist() == [
        ["007", "two\nlines, quoted"],
        ["NA", ""],
    ]


def test_encoder_replays_training_on_gaps_and_unseen_levels():
    train = pd.DataFrame(
        {
            "AGE": [40, 50, 90, None],
            "pathologic_stage": ["Stage I", "IIIA", "Stage IV", None],
            "site": [*"aaab"],
        }
    )
    encoder = CovariateEncoder(["age", "stage", "site"]).fit(train)
    new = pd.DataFrame({"age": [None, 70], "stage": ["stage iib", None], "site": ["B", "c"]})
    encoded = encoder.transform(new)
    assert list(encoded) == ["age", "stage", "site=b"]
    np.testing.assert_allclose(encoded, [[50, 2, 1], [70, 3, 0.25]])
    assert encoder.unseen_levels(new) == {"site": ["c"]}
    with pytest.raises(InputError, match="no column 'site'"):
        encoder.transform(new.drop(columns="site"))


def test_encoder_refuses_identifiers_and_numbers_with_text():
    table = pd.DataFrame({"name": [f"n{n}" for n in range(30)], "age": [*map(str, range(29)), ">89"]})
    with pytest.raises(InputError, match="30 levels"):
        CovariateEncoder(["name"]).fit(table)
    with pytest.raises(InputError, match=">89"):
        CovariateEncoder(["age"]).fit(table)


@pytest.mark.parametrize(
    ("name", "n_values", "kind", "adjusted", "covariates"),
    [
        ("hospital", 19, "categorical", 18, 18),
        ("seqBatch", 19, "categorical", 18, 18),
        ("days_in_hospital", 19, "numeric", 1, 1),
        ("seqplate", 19, "categorical", 18, 18),
        ("CENTERCODE", 19, "categorical", 18, 18),
        ("age_at_study_entry", 19, "numeric", 1, 1),
        ("metastatic_site_count", 19, "numeric", 1, 1),
        ("platelets", 19, "numeric", 1, 1),
        ("ecog", 4, "categorical", 3, 1),
        ("stage", 4, "ordered", 3, 1),
    ],
)
def test_whole_numbers_have_one_type_everywhere(name, n_values, kind, adjusted, covariates):
    table = pd.DataFrame({name: 1 + np.arange(95) % n_values})
    assert column_type(table[name]) == as_variable(table[name]).type == kind
    assert CovariateEncoder([name], codes_as_levels=True).fit(table).transform(table).shape[1] == adjusted
    assert CovariateEncoder([name]).fit(table).transform(table).shape[1] == covariates


def test_age_sex_and_stage_are_found_where_they_can_be_used():
    ages = np.arange(40.0, 60)
    columns = {"age": np.where(ages < 45, ages, np.nan), "Age at diagnosis": ages, "GENDER": ["f", "m"] * 10}
    assert usual_covariates(pd.DataFrame(columns | {"stage": "II"})) == ["Age at diagnosis", "GENDER"]
    assert find_column(pd.DataFrame({"sex": ["f"]}), "GENDER").name == "sex"


def test_a_stage_code_that_has_no_rank_is_a_gap():
    encoder = CovariateEncoder(["stage"]).fit(pd.DataFrame({"stage": ["I", "II", "III"]}))
    assert encoder.transform(pd.DataFrame({"stage": [3, 99]}))["stage"].tolist() == [3, 2]


def test_a_column_of_other_numbers_does_not_take_the_place_of_numeric_ids():
    table = pd.DataFrame({"order": [3, 1, 4, 2], "patient": [1, 2, 3, 99]}).astype(str)
    assert find_id_column(table, [1, 2, 3, 4]) == 1
