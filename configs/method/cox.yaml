# The recommended risk model: omics, with clinical covariates if named.
name: cox
_target_: stratify.CoxRisk
