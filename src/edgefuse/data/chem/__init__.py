"""Molecules, as graphs. RDKit is imported only when a molecule is parsed."""
