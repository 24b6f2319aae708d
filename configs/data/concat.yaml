# Several cohorts as one, on their shared features. The clinical column `cohort` holds each folder's name.
name: concat
_target_: stratify.data.concat.read_cohorts
folders: null # such as [DIR1,DIR2]; a folder's cohort.yaml states what is particular to it
endpoint: OS
time_unit: null
