# @package _global_
# Find subtypes or fit a risk model, weigh the evidence and write the report.
defaults:
  - /method: auto
  - /logger: null
  - /callbacks: null

task: fit
k: auto
patients: false # the saved model also keeps each training patient's id, subtype and similarity
names: null # your own names for the subtypes: a list in their order, or names.2=Basal
report: true # false leaves out the report, its figures and the slow analyses
evidence: {}
classes: [] # your own classes in the model of method.start_from, as MODULE.CLASS
logger: {} # for method=learned: Lightning loggers by name; CSV and TensorBoard if there are none
callbacks: {} # likewise its callbacks
