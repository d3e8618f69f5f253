"""Records of earlier model formats, as those of the current one."""

from typing import Any

# Format 1 knew its records by the names of their classes.
FORMAT_1_TAGS = {
    "Average": "average",
    "CallableKernel": "callable_kernel",
    "CategoryFeature": "category_feature",
    "CellMap": "cell_map",
    "Cells": "cells",
    "Component": "component",
    "DateFeature": "date_feature",
    "Expansion": "expansion",
    "Features": "features",
    "Fitted": "fitted",
    "Footprint": "footprint",
    "Frame": "frame",
    "HeldOut": "held_out",
    "Modes": "modes",
    "NumberFeature": "number_feature",
    "Patchwork": "patchwork",
    "Place": "place",
    "Predictor": "predictor",
    "RadialKernel": "radial_kernel",
    "SampledSpread": "sampled_spread",
    "Series": "series",
    "SphereFeature": "sphere_feature",
    "Taper": "taper",
    "Tapered": "tapered",
    "Targets": "targets",
    "Tile": "tile",
    "Tiling": "tiling",
}


def from_format_1(name: str, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The tag and the fields that such a record has now. Those within it are upgraded already."""
    return FORMAT_1_TAGS.get(name, name), fields
