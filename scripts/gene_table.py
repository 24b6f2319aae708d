"""Build stratify/data/genes.tsv.gz from Bioconductor's org.Hs.eg.db, which packages NCBI Gene.

apt-get download r-bioc-org.hs.eg.db && dpkg -x r-bioc-org.hs.eg.db_*.deb package
python scripts/gene_table.py package/usr/lib/R/site-library/org.Hs.eg.db/extdata/org.Hs.eg.sqlite
"""

import gzip
import re
import sqlite3
import sys
from pathlib import Path

import pandas as pd

from stratify.data.genes import TABLE, name_key

# Names of miRBase, which NCBI lists as aliases: a mature miRNA is not the transcript of its gene.
MIRNA = re.compile(r"HSA_|(MIR|LET)_")


def build(database: Path) -> str:
    source = sqlite3.connect(f"{database.resolve().as_uri()}?mode=ro", uri=True)

    def read(table: str, column: str) -> pd.DataFrame:
        query = (
            f"SELECT CAST(gene_id AS INTEGER) AS entrez, {column} AS name FROM {table} "
            "JOIN genes USING (_id) JOIN genetype USING (_id) WHERE gene_type != 'biological-region'"
        )
        return pd.read_sql(query, source)

    symbols = read("gene_info", "symbol").set_index("entrez")["name"].sort_index()
    aliases = read("alias", "alias_symbol")
    aliases = aliases.assign(name=aliases["name"].map(name_key)).drop_duplicates()
    aliases = aliases.drop_duplicates("name", keep=False)
    aliases = aliases[~aliases["name"].isin(symbols.map(name_key)) & ~aliases["name"].str.match(MIRNA)]
    aliases = aliases[aliases["name"].str.contains("[A-Z]")]
    # Where NCBI and Ensembl pair an id with several genes, the pair that both make wins, then the older gene.
    pairs = pd.concat(read(table, "ensembl_id") for table in ("ncbi2ensembl", "ensembl2ncbi"))
    pairs = pairs.value_counts().reset_index().sort_values(["count", "entrez"], ascending=[False, True])
    others = pd.concat([aliases, pairs.drop_duplicates("name")]).sort_values("name")

    table = pd.DataFrame({"symbol": symbols, "other_names": others.groupby("entrez")["name"].agg(" ".join)})
    date = dict(source.execute("SELECT name, value FROM metadata"))["EGSOURCEDATE"]
    credit = (
        f"# Human genes of NCBI Gene ({date}) with their Ensembl ids, extracted by scripts/gene_table.py from "
        "org.Hs.eg.db (Marc Carlson; Artistic-2.0; https://bioconductor.org/packages/org.Hs.eg.db/).\n"
    )
    return credit + table.to_csv(sep="\t", lineterminator="\n")


if __name__ == "__main__":
    TABLE.write_bytes(gzip.compress(build(Path(sys.argv[1])).encode(), mtime=0))
