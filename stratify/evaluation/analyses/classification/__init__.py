"""The analyses of a classifier, one to a file."""
