"""Methods that find subtypes."""
