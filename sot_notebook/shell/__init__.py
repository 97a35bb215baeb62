"""What it takes for a cell under a magic to behave in IPython as it does without one."""
