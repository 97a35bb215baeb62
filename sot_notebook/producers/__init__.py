"""Producers turn what a framework does into events. `table.py` lists them."""
