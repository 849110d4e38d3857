"""Standing in for `import dgl`."""

from edgefuse.compat.installation import install_as_dgl

__all__ = ["install_as_dgl"]
