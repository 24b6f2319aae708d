# Subtyping by consensus factor analysis.
name: scfa
_target_: stratify.SCFA
