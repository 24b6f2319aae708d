# A generated three-omic cohort with known subtypes and survival. It needs no network.
name: demo
_target_: stratify.data.synthetic.make_cohort
n_patients: 240
n_subtypes: 4
n_features: [500, 120, 300]
separation: 1.0
missing: 0.0 # the share of patients who lack one omic
seed: 0
