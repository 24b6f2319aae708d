"""Estimators that wire stages together."""
