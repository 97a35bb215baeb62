"""Reports the built-in engine's forward and backward passes."""
