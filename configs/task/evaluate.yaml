# @package _global_
# Weigh the evidence for another tool's subtypes.
task: evaluate
labels: null # a table of patient ids and subtypes
column: null # which column holds the subtypes, if there are several
names: null # your own names for the subtypes: a list in their order, or names.2=Basal
report: true # false leaves out the report, its figures and the slow analyses
evidence: {}
