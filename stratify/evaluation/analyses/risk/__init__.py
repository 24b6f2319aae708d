"""Analyses of a risk model. `stratify.evaluation.risk.ANALYSES` lists them in order."""
