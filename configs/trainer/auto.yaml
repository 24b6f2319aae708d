# A GPU if there is one.
accelerator: auto
