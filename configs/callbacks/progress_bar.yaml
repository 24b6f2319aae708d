progress_bar:
  _target_: pytorch_lightning.callbacks.TQDMProgressBar
