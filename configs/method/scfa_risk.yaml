# Survival risk from SCFA's factors.
name: scfa_risk
_target_: stratify.SCFARisk
