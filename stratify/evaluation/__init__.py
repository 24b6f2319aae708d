"""Scores and evidence for fitted estimators."""
