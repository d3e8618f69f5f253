"""The estimator's parameters as command-line options. The estimator itself validates them."""

from collections.abc import Callable
from typing import Any

import click


def names(context: click.Context, option: click.Parameter, text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",")]


def _scalar(text: str) -> int | float | str:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text.strip()


def parse_value(text: str) -> Any:
    """A number or word, a list ``1,2``, or a dict ``a=1,b=2``."""
    items = text.split(",")
    if all("=" in item for item in items):
        pairs = (item.rsplit("=", 1) for item in items)
        return {name.strip(): _scalar(value) for name, value in pairs}
    return [_scalar(item) for item in items] if len(items) > 1 else _scalar(text)


_VALUES = {
    "--method": "How to fit: average, nystrom, cells or fourier.",
    "--kernel": "gaussian, matern12, matern32 or matern52.",
    "--sigma": "Widths in the features' own units: 0.5, or 0.5,2, or a=0.5,b=2.",
    "--lam": "The weight of the penalty.",
    "--p": "The exponent of the penalty.",
    "--partitions": "The number of random partitions, or 'chunks'.",
    "--n-basis": "The number of shared landmarks.",
    "--clip": "Project predictions onto [-M, M] or onto LOW,HIGH.",
    "--validation": "What tuning minimises: random, blocks or both.",
    "--memory": "The working memory of each worker, such as 2GB.",
    "--random-state": "The seed.",
}


def estimator_options(command: Callable[..., Any]) -> Callable[..., Any]:
    options = [
        *(
            click.option(flag, type=parse_value, metavar="VALUE", help=text)
            for flag, text in _VALUES.items()
        ),
        click.option("--fit-intercept/--no-fit-intercept", default=None, help="Subtract the mean."),
        click.option("--workdir", help="A folder that all workers see, for scratch."),
    ]
    for option in reversed(options):
        command = option(command)
    return command
