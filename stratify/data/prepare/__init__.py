"""From a cohort to the tensors that methods work on."""
