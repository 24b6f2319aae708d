"""One module for each value of `task=`, with its defaults in configs/task/.

A module defines `TaskSettings`, the dataclass of its options, and `run_task(run)`, which returns the metrics,
or, if the task is made of jobs, `plan_jobs(settings, configs)`, which returns a `Batch`.
"""
