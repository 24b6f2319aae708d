"""Saved models: the current format, and a reader for each earlier one."""
