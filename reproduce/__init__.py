"""Trains each model on its paper's data, and sets the result beside the published one."""
