"""Read omics, clinical tables and cohort folders."""

from pathlib import Path
from typing import Any

import pandas as pd

from stratify.data.cohort import Cohort


def read_cohort(path: str | Path, **options: Any) -> Cohort:
    tables = {
        file.name.split(".")[0]: pd.read_csv(file, sep="\t", index_col=0)
        for file in sorted(Path(path).iterdir())
    }
    clinical = tables.pop("clinical", None)
    return Cohort({name: table.T for name, table in tables.items()}, clinical)
