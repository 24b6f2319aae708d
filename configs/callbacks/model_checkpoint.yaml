# Keep the checkpoints of the best epochs, besides the last one.
model_checkpoint:
  _target_: pytorch_lightning.callbacks.ModelCheckpoint
  monitor: held_out_loss
  save_top_k: 3
