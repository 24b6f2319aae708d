# @package _global_
# The iCluF paper's Table 1: five BRCA subtypes against PAM50, here also from each omic alone.
# The features of data=brca were chosen against PAM50, so the agreement is optimistic.
defaults:
  - override /task: benchmark
  - override /data: brca

methods: [icluf_original, icluf, snf, kmeans]
k: [5]
each_omic: true
out: results/icluf_brca
