# Log the load and the memory of the device.
device_stats_monitor:
  _target_: pytorch_lightning.callbacks.DeviceStatsMonitor
