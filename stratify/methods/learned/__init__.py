"""The fusion that is trained."""
