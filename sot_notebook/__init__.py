"""A Jupyter debugger for symbolic opcode translation and backward passes."""
