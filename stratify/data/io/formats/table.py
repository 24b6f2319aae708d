"""What every omic reader returns."""

from dataclasses import dataclass, field

import pandas as pd

from stratify.errors import InputError


@dataclass
class Table:
    """A numeric table as laid out in its file. `patients_in_rows` is None until something tells."""

    frame: pd.DataFrame
    format: str
    patients_in_rows: bool | None = None
    notes: list[str] = field(default_factory=list)


class NotATable(InputError):
    """A file that holds something else, such as a log. Beside a cohort's tables, it is set aside."""
