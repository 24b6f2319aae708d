# @package _global_
# Show what was understood of each file. It takes the options of task=fit, so it can be added to such a command.
defaults:
  - fit

task: inspect
