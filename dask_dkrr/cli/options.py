"""Options that several commands share. The library, not this module, validates their values."""

import functools
import json
import re
from collections.abc import Callable
from typing import Any

import click
from click.core import ParameterSource

Command = Callable[..., Any]


def names(text: str) -> list[str]:
    found = [name.strip() for name in text.split(",")]
    if len(set(found)) < len(found):
        raise ValueError(f"{text!r} has a name twice.")
    return found


def numbers(text: str) -> list[float]:
    return list(map(float, names(text)))


def pairs(text: str) -> dict[str, str]:
    """``a=1,b=2`` as a dict."""
    items = [item.rpartition("=") for item in text.split(",")]
    found = {name.strip(): value.strip() for name, _, value in items}
    if "" in found or len(found) < len(items):
        raise ValueError(f"{text!r} is not of the form NAME=VALUE,NAME=VALUE, with each name once.")
    return found


def value(text: str) -> Any:
    """A number or word, a list ``1,2``, or a dict ``a=1,b=2``."""
    if "=" in text:
        return {name: _scalar(item) for name, item in pairs(text).items()}
    return tuple(map(_scalar, text.split(","))) if "," in text else _scalar(text)


def _scalar(text: str) -> int | float | str | None:
    try:
        number = float(text)
    except ValueError:
        return None if text.strip().lower() in ("", "none") else text.strip()
    return int(text) if text.strip().isdecimal() else number


def _sphere(text: str) -> Any:
    return tuple(names(text)) if "," in text else _scalar(text)


def _names_or_word(text: str) -> Any:
    return _scalar(text) if text.lower() in ("auto", "none") else names(text)


def _periods(text: str) -> Any:
    if "=" not in text:
        return _scalar(text)
    several = {name: re.split(r"(?<![eE])\+", sizes) for name, sizes in pairs(text).items()}
    return {k: list(map(_scalar, v)) if len(v) > 1 else _scalar(v[0]) for k, v in several.items()}


def _storage_options(text: str) -> dict[str, Any]:
    """A JSON object, or ``anon=true,endpoint_url=...``. It may be secret, so no message has it."""
    try:
        if text.lstrip().startswith("{"):
            return dict(json.loads(text))
        items = dict(item.strip().split("=", 1) for item in text.split(","))
    except ValueError:
        raise click.BadParameter("Give NAME=VALUE,NAME=VALUE or a JSON object.") from None
    return {k: {"true": True, "false": False}.get(v.lower(), v) for k, v in items.items()}


def _together(name: str, options: dict[str, dict[str, Any]]) -> Callable[[Command], Command]:
    """Add options to a command, which gets those that the user gave as the one dict ``name``."""
    keys = [flag.split("/")[0].removeprefix("--").replace("-", "_") for flag in options]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gathering(**arguments: Any) -> Any:
            source = click.get_current_context().get_parameter_source
            values = {key: arguments.pop(key) for key in keys}
            given = {k: v for k, v in values.items() if source(k) != ParameterSource.DEFAULT}
            return command(**arguments, **{name: given})

        for flag, details in reversed(options.items()):
            click.option(flag, **details)(gathering)
        return gathering

    return decorate


def _takes(kind: Any, metavar: str, text: str, **details: Any) -> dict[str, Any]:
    return {"type": kind, "metavar": metavar, "help": text, **details}


_DEVICE = _takes(str, "NAME", "Where to compute: cpu (the default), or cuda for NVIDIA GPUs.")

_selection = _together(
    "selection",
    {
        "--target": _takes(names, "NAMES", "What to predict: v or u,v.", required=True),
        "--features": _takes(
            names, "NAMES", "What to predict from. Default: a grid's coordinates, or other columns."
        ),
        "--drop": _takes(names, "NAMES", "What to leave out of the features."),
        "--weights": _takes(str, "NAME", "The variable that holds each row's weight."),
        "--errors": _takes(str, "NAME", "The variable that holds each row's standard error."),
        "--groups": _takes(str, "NAME", "The variable that says which rows are held out together."),
    },
)

_settings = _together(
    "settings",
    {
        "--method": _takes(str, "NAME", "How to fit: average, nystrom, cells or fourier."),
        "--kernel": _takes(str, "NAME", "gaussian, matern12, matern32 or matern52."),
        "--sigma": _takes(value, "WIDTHS", "In the features' units: 0.5, or 0.5,2, or a=0.5,b=2."),
        "--lam": _takes(value, "NUMBER", "The weight of the penalty."),
        "--p": _takes(value, "NUMBER", "The exponent of the penalty."),
        "--loss": _takes(str, "NAME", "squared, or robust, which sets bad rows aside."),
        "--target-transform": _takes(_scalar, "NAME", "log, or none."),
        "--error-bars": _takes(str, "NAME", "local, or uniform."),
        "--gaps": _takes(str, "NAME", "Rows with gaps in their features: fill, or drop."),
        "--partitions": _takes(value, "N", "The number of random partitions, or 'chunks'."),
        "--n-basis": _takes(value, "N", "The number of shared landmarks."),
        "--fit-intercept/--no-fit-intercept": {"help": "Subtract the mean first, as by default."},
        "--clip": _takes(value, "M|LOW,HIGH", "Keep predictions in a range; '0,' has no top."),
        "--sphere": _takes(_sphere, "LON,LAT", "Longitude and latitude in degrees, or 'none'."),
        "--period": _takes(
            _periods, "NAME=SIZE", "Cycles: angle=360, 'time=1 day+1 year', or 'none'."
        ),
        "--trend": _takes(_names_or_word, "NAMES", "Features with a linear effect, or 'none'."),
        "--fixed-map": _takes(_scalar, "WORD", "'none' looks for no map that is fixed over time."),
        "--refine": _takes(
            _names_or_word, "STEPS", "For cells: 'local grain,far rows', or 'none'."
        ),
        "--validation": _takes(str, "NAME", "What tuning minimises: random, blocks or both."),
        "--workdir": _takes(
            str, "PATH", "A folder that all workers see. A rerun continues from it."
        ),
        "--memory": _takes(value, "SIZE", "The working memory of each worker, such as 2GB."),
        "--device": _DEVICE,
        "--random-state": _takes(int, "N", "The seed."),
    },
)

reading = _together(
    "reading",
    {
        "--decode-times/--no-decode-times": {"help": "Zarr, NetCDF: times as dates, or numbers."},
        "--categories": _takes(names, "NAMES", "Features that are labels, even if of digits."),
        "--missing": _takes(str, "TEXT", "CSV: one more mark of a missing value.", multiple=True),
        "--decimal": _takes(click.Choice(".,"), "MARK", "CSV: the decimal mark, '.' or ','."),
        "--date-format": _takes(str, "FORMAT", "CSV: how dates are spelled, such as %d/%m/%Y."),
        "--delimiter": _takes(str, "CHARACTER", "CSV: what separates cells."),
        "--skip-lines": _takes(click.IntRange(0), "N", "CSV: the lines above the header."),
        "--encoding": _takes(str, "NAME", "CSV: utf-8 (the default), utf-16 or latin-1."),
        "--storage-options": _takes(
            _storage_options,
            "OPTIONS",
            "URLs: what fsspec needs to read the input, such as anon=true, or as JSON.",
            envvar="DKRR_STORAGE_OPTIONS",
            show_envvar=True,
        ),
    },
)

features = click.option(
    "--features",
    **_takes(names, "NAMES", "The model's features in order, if they have other names here."),
)
device = click.option("--device", default="cpu", **_DEVICE)
_unlabeled = click.option(
    "--unlabeled", **_takes(str, "FILE", "More rows of features, for a semi-supervised fit.")
)


def problem(command: Command) -> Command:
    """Add the options that state a fit."""
    return _selection(_unlabeled(_settings(reading(command))))
