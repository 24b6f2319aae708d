# @package hydra.launcher
# All jobs start at once and then wait for their turn, which counts towards this limit.
timeout_min: 10080
