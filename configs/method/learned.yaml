# iCluF with trained feature weights, omic weights and kernels.
name: learned
_target_: stratify.LearnedFusion
