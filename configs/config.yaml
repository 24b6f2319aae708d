defaults:
  - _self_
  - data: demo
  - trainer: auto
  - task: fit
  - experiment: null

data:
  omics: null # the omics to use; all by default
  where: null # clinical column -> the value or values to keep
  adjust: [] # clinical columns to regress out of every omic
  features: null # the features to use: a list or a file of names, for all omics or by omic
  top: null # keep this many of the most variable features, in each omic or by omic

seed: 0
out: null # a new folder under results/ by default
overwrite: false
pdf: false # write each figure as PDF too
gpus: null # the GPUs that the jobs of a sweep or benchmark share; all by default
