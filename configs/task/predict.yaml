# @package _global_
# Apply a saved model to new patients, and validate it in their cohort.
task: predict
model: null # the model folder of an earlier run
feature_map: null # a table that pairs the new feature names with the trained ones
standardize: false # for another platform: patient (each alone, by ranks), or true (each feature, over the cohort)
classes: [] # your own classes that the model holds, as MODULE.CLASS
names: null # your own names for the subtypes: a list in their order, or names.2=Basal
report: true # false leaves out the report, its figures and the slow analyses
evidence: {}
