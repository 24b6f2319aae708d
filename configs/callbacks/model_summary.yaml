# Print the stages and their numbers of parameters.
model_summary:
  _target_: pytorch_lightning.callbacks.RichModelSummary
  max_depth: 3
