# @package _global_
# The SCFA paper's Table 2: risk over 20 half splits of each TCGA cohort, from each omic alone and from all.
# As in the paper, the training and test halves are factored together.
defaults:
  - override /task: benchmark
  - override /data: tcga

methods:
  - {method: scfa_risk, name: scfa_risk_paper, setting: original, protocol: merged}
splits: 20
each_omic: true
out: results/scfa_risk_paper
