csv:
  _target_: pytorch_lightning.loggers.CSVLogger
  save_dir: null # OUT/training
  name: csv
