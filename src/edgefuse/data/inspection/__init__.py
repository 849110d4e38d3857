"""What a file holds and what is wrong with it, as JSON values."""

from edgefuse.data.inspection.kinds import describe

__all__ = ["describe"]
