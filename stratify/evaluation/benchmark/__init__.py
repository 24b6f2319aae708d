"""Many methods on many cohorts: the score of each run, the files that users bring, and summaries."""
