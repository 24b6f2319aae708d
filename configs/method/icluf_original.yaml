# iCluF with the numerics of its authors' program.
name: icluf_original
_target_: stratify.ICluF
setting: original
