"""How much memory this process holds. It imports no peer, whose memory would count."""

import psutil


def private_bytes() -> int:
    """Resident memory without the pages of files, which the system drops and reads again as it likes."""
    memory = psutil.Process().memory_info()
    return memory.rss - getattr(memory, "shared", 0)  # only Linux tells
