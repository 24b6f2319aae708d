# What Hydra's launchers see. The jobs themselves are composed from config.yaml before any of them starts.
defaults:
  - optional launcher: null # our defaults for the launcher of the same name
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none
  - _self_

job: null

hydra:
  output_subdir: null
  sweep:
    dir: ???
    subdir: ""
