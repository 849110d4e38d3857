"""Message passing for PyTorch that compiles to fused kernels."""

import lazy_loader

# `__init__.pyi` lists the names. Each is imported on first use, so that `edgefuse --help` doesn't wait for PyTorch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
