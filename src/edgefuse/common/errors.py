"""Errors about graphs. Each is the built-in error that fits, and a `DGLError` for code that was written for DGL."""


class DGLError(Exception):
    """A graph was asked for something that it can't do, or was given something that doesn't fit it."""


class InvalidValueError(DGLError, ValueError):
    pass


class InvalidTypeError(DGLError, TypeError):
    pass


class MissingKeyError(DGLError, KeyError):
    pass


class DGLWarning(UserWarning):
    """A warning about a graph. Code that was written for DGL filters these by this name."""
