"""Whole models for the GPU's suites. They need no data set, and nothing but PyG and e3nn."""
