# @package _global_
# Weigh the evidence for another tool's subtypes.
task: evaluate
labels: null # a table of patient ids and subtypes
column: null # which column holds the subtypes, if there are several
evidence: {}
