# The recommended way to find subtypes.
name: auto
_target_: stratify.Stratifier
