"""Message passing on a topology and frames of features."""
