seed: null # by default the value of seed=
n_startup_trials: null # every trial is drawn at random
