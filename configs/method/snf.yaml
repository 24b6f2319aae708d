# Similarity network fusion.
name: snf
_target_: stratify.SNF
