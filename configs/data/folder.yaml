# Your own cohort: one table for each omic, and a clinical table if you have one.
name: folder
_target_: stratify.read_cohort
path: null
kinds: null # omic -> what its values are, where they do not show it
orientation: null # patients_in_rows or features_in_rows, for all tables or by omic
endpoint: OS
time_unit: null
time_column: null
event_column: null
event_value: null
