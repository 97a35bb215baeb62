"""Runs CPython bytecode for an observer. Knows no tensors, and holds every version difference.

Each instruction is lowered to a few version-independent actions (`opcodes`, `actions`). Actions
move values about; whatever looks inside a value is a call, made by the machine's `Semantics`.
"""
