"""Small tables of text."""

from pathlib import Path

import pandas as pd


def read_text_table(path: str | Path) -> pd.DataFrame:
    return pd.read_csv(path, sep=None, engine="python", dtype=str, keep_default_na=False)
