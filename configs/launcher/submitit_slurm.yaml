# @package hydra.launcher
cpus_per_task: 4
mem_gb: 16
