"""The commands, with their arguments and help. ``actions`` does what they say."""

from typing import Any

import click

from .. import __version__
from . import options
from .cluster import on_cluster
from .running import Commands, actions, reports


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
@click.option("--traceback", is_flag=True, help="Show where a failure happened.")
def main(traceback: bool) -> None:
    """Kernel ridge regression for data larger than memory.

    A FILE is a Zarr store (.zarr), NetCDF (.nc), GeoTIFF (.tif), Parquet (.parquet) or CSV (.csv),
    at a path or a URL. Several NetCDF or Parquet files, or a pattern, are read as one.
    """


@main.command()
@click.argument("file", nargs=-1, required=True)
@click.option("--out", required=True, metavar="MODEL", help="Where to save the model.")
@click.option("--overwrite", is_flag=True, help="Replace a model that is already there.")
@options.problem
@reports
@on_cluster
def fit(**given: Any) -> Any:
    """Fit a model to FILE. Settings that are left out are chosen from the data."""
    return actions().fit(**given)


@main.command()
@click.argument("file", nargs=-1, required=True)
@options.problem
@reports
@on_cluster
def plan(**given: Any) -> Any:
    """Show what a fit to FILE would take with each method."""
    return actions().plan(**given)


@main.command()
@click.argument("model")
@click.argument("file", nargs=-1)
@click.option("--out", required=True, metavar="FILE", help="Where to write; it must not exist.")
@click.option(
    "--grid",
    type=options.pairs,
    metavar="AXES",
    help="Predict on a grid in place of FILE: lon=0:360:0.25,lat=-90:90:0.25, ends included.",
)
@click.option("--std", is_flag=True, help="Add the standard deviation of a new observation.")
@click.option(
    "--noise/--no-noise",
    default=True,
    help="Whether --std includes the noise, or is the surface's.",
)
@click.option(
    "--quantiles",
    type=options.numbers,
    metavar="SHARES",
    help="Add these quantiles of a new observation: 0.05,0.95.",
)
@click.option(
    "--samples", type=click.IntRange(1), metavar="N", help="Add N joint draws of the surface."
)
@click.option(
    "--random-state", type=click.IntRange(0), default=0, metavar="N", help="The seed of the draws."
)
@click.option("--where", metavar="NAME", help="Predict only where this variable is not 0 or NaN.")
@click.option(
    "--max-distance",
    type=options.value,
    metavar="DISTANCE",
    help="Predict only this near to the data: km on the sphere, else the features' units.",
)
@click.option("--workdir", metavar="PATH", help="Keep finished pieces here, for a rerun to skip.")
@options.features
@options.device
@options.reading
@reports
@on_cluster
def predict(**given: Any) -> Any:
    """Predict with MODEL at the rows of FILE, or on a grid.

    A table is written again, in order, with the prediction as its last column.
    """
    if (not given["file"]) == (given["grid"] is None):
        raise click.UsageError("Give either a FILE or --grid to predict on.")
    return actions().predict(**given)


@main.command()
@click.argument("model")
@click.argument("file", nargs=-1, required=True)
@click.option("--target", type=options.names, metavar="NAMES", help="Default: the model's.")
@click.option("--weights", metavar="NAME", help="The variable that holds each row's weight.")
@options.features
@options.device
@options.reading
@reports
@on_cluster
def score(**given: Any) -> Any:
    """Print the R² of MODEL on the rows of FILE."""
    return actions().score(**given)


@main.command()
@click.argument("model")
@click.argument("file", nargs=-1, required=True)
@click.option("--out", required=True, metavar="FILE", help="Where to write; it must not exist.")
@click.option("--target", type=options.names, metavar="NAMES", help="Default: the model's.")
@options.features
@options.device
@options.reading
@reports
@on_cluster
def outliers(**given: Any) -> Any:
    """Mark the values in FILE that MODEL finds implausible.

    A table is written again, in order, with the marks as its last column.
    """
    return actions().outliers(**given)


@main.command()
@click.argument("model")
@reports
def info(model: str) -> Any:
    """Check MODEL, and show what it was fitted on and how."""
    return actions().info(model)


@main.command()
@click.argument("file", nargs=-1, required=True)
@click.argument("out")
@click.option("--variables", type=options.names, metavar="NAMES", help="Keep only these.")
@click.option("--drop", type=options.names, metavar="NAMES", help="Leave these out.")
@options.reading
@reports
@on_cluster
def convert(**given: Any) -> Any:
    """Copy FILE to OUT, in the format that OUT's ending names."""
    return actions().convert(**given)
