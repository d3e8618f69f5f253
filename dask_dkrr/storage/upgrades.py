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
    "SampledSpread": "sampled_variance",
    "Series": "series",
    "SphereFeature": "sphere_feature",
    "Taper": "asinh",
    "Tapered": "warped_model",
    "Targets": "targets",
    "Tile": "tile",
    "Tiling": "tiling",
}
RENAMED_FIELDS = {("Tapered", "taper"): "warp", ("Series", "spread"): "local_fits"}
MODELS = ("Cells", "SampledSpread", "Series")  # each of which held its noise level


def from_format_1(name: str, fields: dict[Any, Any]) -> dict[str, Any]:
    """The description that such a record has now. Those within it are left as they are."""
    fields = {RENAMED_FIELDS.get((name, key), key): value for key, value in fields.items()}
    if name in MODELS:
        del fields["noise"]
    if name == "Component":
        model = fields["model"].get("model", fields["model"])
        noise = {"$tag": "noise", "amplitude": fields.pop("amplitude"), "level": model["noise"]}
        fields["noise"] = noise
    return {"$tag": FORMAT_1_TAGS.get(name, name), **fields}
