# Consensus of k-means over resampled patients.
name: consensus
_target_: stratify.ConsensusClustering
