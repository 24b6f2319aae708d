# @package hydra.launcher
# Jobs differ in length, so a worker takes them one at a time.
batch_size: 1
