"""The cheap models that a run fits beside its network, how they are combined, and how far to trust the result.

A kind of data gives a `Description` of its rows, and names the members that suit it. Nothing here knows what a row is.
"""
