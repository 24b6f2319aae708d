seed: null # by default the value of seed=
n_startup_trials: 10 # drawn at random, before the sampler learns from the scores
