# @package _global_
# The iCluF paper's main comparison: in how many of 30 TCGA cohorts do K = 2..5 subtypes differ in survival?
defaults:
  - override /task: benchmark
  - override /data: tcga

methods: [icluf_original, icluf, snf, kmeans]
k: [2, 3, 4, 5]
out: results/icluf_paper
