tensorboard:
  _target_: pytorch_lightning.loggers.TensorBoardLogger
  save_dir: null # OUT/training
  name: tensorboard
  default_hp_metric: false
