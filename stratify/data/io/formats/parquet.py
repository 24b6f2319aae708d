"""Parquet files."""

from pathlib import Path

import pandas as pd
import pyarrow as pa

from stratify.data.limits import check_size
from stratify.errors import InputError


def read_parquet(path: Path) -> pd.DataFrame:
    """The table, with a stored index as its first column."""
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            check_size(path.name, file.metadata.num_rows * file.metadata.num_columns, bytes_per_value=20)
            frame = file.read().to_pandas()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path.name} cannot be read as Parquet ({error}). Save it again.") from None
    if isinstance(frame.index, pd.RangeIndex) and frame.index.name is None:
        return frame
    ids = frame.index.to_frame(index=False).set_axis([name or "" for name in frame.index.names], axis=1)
    return pd.concat([ids, frame.reset_index(drop=True)], axis=1)
