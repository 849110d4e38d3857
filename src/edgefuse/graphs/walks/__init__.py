"""Random walks, which run on the CPU."""
