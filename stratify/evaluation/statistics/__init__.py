"""Statistical tests and scores that several analyses share."""
