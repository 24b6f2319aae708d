# A search, with -m. The names are those of Hydra's Optuna plugin, which is not needed.
defaults:
  - sampler: tpe
  - _self_

n_trials: 20
n_jobs: 2 # trials that are proposed and launched together
metric: null # a key of metrics.json; by default the held-out score
direction: null # maximize or minimize; by default maximize, unless the metric is held_out_loss
params: null # the search space, as NAME: VALUES; the command line adds to it
