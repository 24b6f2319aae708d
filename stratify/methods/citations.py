"""The papers that the methods implement."""

ICLUF_PAPER = (
    "Shakyawar SK, Sajja BR, Patel JC, Guda C (2024). iCluF: an unsupervised iterative cluster-fusion method "
    "for patient stratification using multiomics data. Bioinformatics Advances 4:vbae015. "
    "doi:10.1093/bioadv/vbae015"
)
SCFA_PAPER = (
    "Tran D, Nguyen H, Le U, Bebis G, Luu HN, Nguyen T (2020). A novel method for cancer subtyping and risk "
    "prediction using consensus factor analysis. Frontiers in Oncology 10:1052. doi:10.3389/fonc.2020.01052"
)
ONCOLNC_PAPER = (
    "Anaya J (2016). OncoLnc: linking TCGA survival data to mRNAs, miRNAs, and lncRNAs. PeerJ Computer Science "
    "2:e67. doi:10.7717/peerj-cs.67"
)
SNF_PAPER = (
    "Wang B, Mezlini AM, Demir F, et al. (2014). Similarity network fusion for aggregating data types on a "
    "genomic scale. Nature Methods 11:333-337. doi:10.1038/nmeth.2810"
)
NEMO_PAPER = (
    "Rappoport N, Shamir R (2019). NEMO: cancer subtyping by integration of partial multi-omic data. "
    "Bioinformatics 35:3348-3356. doi:10.1093/bioinformatics/btz058"
)
CONSENSUS_PAPER = (
    "Monti S, Tamayo P, Mesirov J, Golub T (2003). Consensus clustering: a resampling-based method for class "
    "discovery and visualization of gene expression microarray data. Machine Learning 52:91-118. "
    "doi:10.1023/A:1023949509487"
)
