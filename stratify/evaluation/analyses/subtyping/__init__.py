"""Analyses of a set of subtypes. `stratify.evaluation.subtypes.ANALYSES` lists them in order."""
