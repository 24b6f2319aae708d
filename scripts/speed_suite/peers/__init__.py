"""Peers that run in another interpreter, on arrays that the benchmark writes to a folder."""
