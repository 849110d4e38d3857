"""Whole models that index plain tensors, as they come and after `ef.accelerate`."""
