"""Edges and a value on each, as a sparse matrix. `edgefuse.sparse` lists the names."""
