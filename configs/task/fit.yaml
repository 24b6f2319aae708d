# @package _global_
# Find subtypes or fit a risk model, weigh the evidence and write the report.
defaults:
  - /method: auto

task: fit
k: auto
patients: false # the saved model also keeps each training patient's id, subtype and similarity
names: null # your own names for the subtypes: a list in their order, or names.2=Basal
report: true # false leaves out the report, its figures and the slow analyses
evidence: {}
