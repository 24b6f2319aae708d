"""Cohorts, file readers, preprocessing and named data sets."""
