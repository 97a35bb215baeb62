"""Reports Paddle's forward and backward passes to the diagnosis."""
