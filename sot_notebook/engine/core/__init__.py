"""The Tensor, its GradNodes, and the one path by which an op runs."""
