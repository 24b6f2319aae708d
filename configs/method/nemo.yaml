# Neighbourhood-based multi-omics clustering.
name: nemo
_target_: stratify.NEMO
