"""Methods that predict survival risk."""
