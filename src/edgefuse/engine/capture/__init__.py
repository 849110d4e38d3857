"""Finding message passing in a model that indexes and scatters plain tensors, while it runs."""
