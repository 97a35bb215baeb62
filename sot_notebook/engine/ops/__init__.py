"""The primitive ops, each written once: its NumPy form, kernel expression and derivatives."""
