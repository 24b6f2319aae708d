# One of the iCluF paper's 30 TCGA cohorts. Downloaded once.
name: tcga
_target_: stratify.data.datasets.load_tcga
cohort: null
endpoint: OS
