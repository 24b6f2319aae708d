# One training run over several processes: all GPUs, or trainer.devices=N.
accelerator: auto
strategy: ddp
devices: auto
