"""Saves the runs inside an ipywidgets layout with its output, so that they outlive the kernel."""

from collections.abc import Iterator
from typing import Any

from ipywidgets import Box  # type: ignore[import-untyped]

from sot_notebook.widgets.parcel import Parcel, mime_bundle


def save_runs_in_layouts(shell: Any) -> None:
    """Have the shell format layouts here, unless the user has a formatter for them."""
    formatter = shell.display_formatter.mimebundle_formatter
    if Box not in formatter:
        formatter.for_type(Box, _bundle)


def stop_saving_runs_in_layouts(shell: Any) -> None:
    formatter = shell.display_formatter.mimebundle_formatter
    if formatter.type_printers.get(Box) is _bundle:
        formatter.pop(Box)


def _bundle(layout: Box) -> object:
    live = layout._repr_mimebundle_(include=None, exclude=None)
    parcels = list(_parcels_in(layout))
    return mime_bundle(parcels, live) if parcels else live


def _parcels_in(widget: Any) -> Iterator[Parcel]:
    if isinstance(widget, Box):
        for child in widget.children:
            yield from _parcels_in(child)
    elif widget.has_trait("_sot_parcel"):
        yield widget._sot_parcel
