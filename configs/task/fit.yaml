# @package _global_
# Find subtypes or fit a risk model, weigh the evidence and write the report.
defaults:
  - /method: auto

task: fit
k: auto
evidence: {}
