"""Write the API reference from the docstrings: python docs/build_api.py."""

import inspect
import re
from pathlib import Path

import dask_dkrr
from dask_dkrr import kernels, theory
from dask_dkrr.observations import Loss
from dask_dkrr.planning import MethodPlan


def section(name, item, level):
    """A heading with the call's arguments, then the docstring as Markdown."""
    heading = name
    if not (inspect.isclass(item) and issubclass(item, Exception)):
        signature = inspect.signature(item)
        bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
        heading += str(inspect.Signature([p for p in bare if p.name != "self"]))
    text = re.sub(r":\w+:`(.+?)`", r"`\1`", inspect.getdoc(item)).replace("``", "`")
    text = re.sub(r"^(Args|Attributes):$", r"**\1**\n", text, flags=re.MULTILINE)
    text = re.sub(r"^    (\w+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    text = re.sub(r"^ {8}", "  ", text, flags=re.MULTILINE)
    return f"{'#' * level} {name}\n\n`{heading}`\n\n{text}\n"


def reference():
    parts = ["# API reference\n\nBuilt from the docstrings by `make docs`.\n"]
    for name in dask_dkrr.__all__:
        parts.append(section(name, getattr(dask_dkrr, name), 2))
        if name == "DKRR":
            for call in ("fit", "plan", "predict", "score", "save", "plot"):
                parts.append(section(f"DKRR.{call}", getattr(dask_dkrr.DKRR, call), 3))
    parts.append(section("MethodPlan", MethodPlan, 2))
    for name in kernels.__all__:
        parts.append(section(f"kernels.{name}", getattr(kernels, name), 2))
        if name == "Kernel":
            for call in ("evaluate", "warped"):
                parts.append(section(f"Kernel.{call}", getattr(kernels.Kernel, call), 3))
    parts.append(section("observations.Loss", Loss, 2))
    parts.append(section("Loss.weights", Loss.weights, 3))
    for name, item in vars(theory).items():
        if getattr(item, "__module__", None) == theory.__name__ and not name.startswith("_"):
            parts.append(section(f"theory.{name}", item, 2))
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(reference(), "utf-8")
