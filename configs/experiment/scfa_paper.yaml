# @package _global_
# The SCFA paper's Table 1: the survival p-value of each method's own subtypes, in 30 TCGA cohorts.
defaults:
  - override /task: benchmark
  - override /data: tcga

methods:
  - {method: scfa, name: scfa_original, setting: original}
  - scfa
  - consensus
  - snf
k: [auto]
out: results/scfa_paper
