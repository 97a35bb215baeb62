"""What the checks on training share: the history of each parameter and each optimizer."""
