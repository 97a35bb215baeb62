"""Takes fingerprints of runs, pairs their tensors, and finds where two runs part."""
