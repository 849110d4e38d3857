"""Watch what PyTorch allocates."""

from torch.profiler import ProfilerActivity, profile

import edgefuse as ef


def largest_allocation(function):
    """The bytes of the largest block that the function asks PyTorch's allocator for."""
    ef.release_memory()
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True, acc_events=True) as watch:
        function()
    return max(event.nbytes() for event in watch.profiler.kineto_results.events() if event.name() == "[memory]")
