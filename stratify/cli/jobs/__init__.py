"""Sweeps and benchmarks: many jobs, which one runner resumes, launches and collects."""
