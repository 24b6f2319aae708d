"""Read the cohort that the `data` settings describe."""

from collections.abc import Sequence

from stratify.cli.run import Run, data_name
from stratify.cli.settings.schema import COMMON_DATA_OPTIONS, REQUIRED_DATA_OPTIONS, Config
from stratify.cli.settings.targets import split_target
from stratify.data.cohort import Cohort
from stratify.data.concat import read_cohorts
from stratify.data.io.read import read_cohort
from stratify.data.prepare.preprocessor import usable_patients
from stratify.errors import InputError


def read_data(run: Run) -> Cohort:
    with run.terminal.step(f"Reading {data_name(run.settings.data)}"):
        return load_cohort(run.settings.data)


def load_cohort(data: Config) -> Cohort:
    """The chosen patients, without those whom no method could use."""
    cohort = load_all_patients(data)
    return cohort.keep_usable(usable_patients(cohort))


def load_all_patients(data: Config, known_features: Sequence[str] = ()) -> Cohort:
    """A model's `known_features` show which way round a folder's tables lie."""
    owner, loader, options = split_target("data", data)
    arguments = {name: value for name, value in options.items() if name not in COMMON_DATA_OPTIONS}
    for name, meaning in REQUIRED_DATA_OPTIONS.items():
        if name in arguments and arguments[name] is None:
            raise InputError(f"{owner} needs data.{name}={meaning}.")
    omics = data["omics"]
    if loader is read_cohort:
        cohort = read_cohort(**arguments, omics=omics, known_features=known_features)
    elif loader is read_cohorts:
        cohort = read_cohorts(**arguments, omics=omics)
    else:
        cohort = loader(**arguments)
        if not isinstance(cohort, Cohort):
            raise InputError(
                f"{owner}: {data['_target_']} must return a stratify.Cohort, not a {type(cohort).__name__}."
            )
        cohort = cohort if omics is None else cohort.select_omics(omics)
    return cohort.where(data["where"] or {}).choose_features(data["features"], data["top"])
