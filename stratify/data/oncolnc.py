"""OncoLnc's Cox regression of survival on each gene, in 21 cancers of TCGA (Anaya 2016). Downloaded once."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtri

from stratify.data.genes import symbols
from stratify.data.io.cache import Tables, cached, check_hash, download, sha256

URL = "https://raw.githubusercontent.com/OmnesRes/onco_lnc/e8d20e43026ffe4651bd25783db36cabc2c1519f/mrna/cox"
HASHES = Path(__file__).with_name("oncolnc_files.tsv")


def file_hashes() -> pd.Series:
    """The SHA-256 of each cancer's file."""
    return pd.read_csv(HASHES, sep="\t", index_col=0)["sha256"]


def gene_statistics() -> pd.DataFrame:
    """Wald statistics by gene symbol (rows) and cancer: positive where expression goes with earlier death."""
    return cached("oncolnc-1", _build)["statistics"]


def _build(scratch: Path) -> Tables:
    mirror, statistics = os.environ.get("STRATIFY_TCGA_URL"), {}
    base = f"{mirror.rstrip('/')}/oncolnc" if mirror else URL
    for cancer, expected in file_hashes().items():
        path = download(f"{base}/{cancer}/coeffs_pvalues.txt", scratch / f"OncoLnc-{cancer}.txt")
        check_hash(path, sha256(path), expected)
        table = pd.read_csv(path, sep="\t", names=["gene", "coefficient", "p"], index_col="gene")
        # A few p-values are written as 0.
        statistics[cancer] = np.sign(table["coefficient"]) * -ndtri(table["p"].clip(lower=1e-16) / 2)
    table = pd.DataFrame(statistics)
    return {"statistics": table.groupby(symbols(table.index).to_numpy()).mean().astype(np.float32)}
