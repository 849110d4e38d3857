"""PyG's style of message passing: the base class, its utilities, and fusing PyG's own layers."""
