"""Statistical tests and scores that several analyses share."""

SIGNIFICANCE = 0.05  # the level of every test, unless an analysis states a stricter one
