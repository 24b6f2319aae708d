# Iterative fusion of patient similarities, on a sparse neighbour graph.
name: icluf
_target_: stratify.ICluF
