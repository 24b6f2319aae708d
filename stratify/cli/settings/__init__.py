"""From the words of a command line to typed settings: options are parsed, composed by Hydra, and validated."""
