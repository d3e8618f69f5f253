"""The ``dkrr`` command. Heavy libraries are imported inside commands, so that help is instant."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import asdict
from typing import Any

import click

from .. import __version__
from . import options
from .running import Commands, computes, show

Given = dict[str, Any]
unlabeled_option = click.option(
    "--unlabeled", metavar="FILE", help="More rows of features, for a semi-supervised fit."
)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
@click.option("--traceback", is_flag=True, help="Show where a failure happened.")
def main(traceback: bool) -> None:
    """Kernel ridge regression for data larger than memory.

    A FILE is a Zarr store (.zarr), NetCDF (.nc), Parquet (.parquet) or CSV (.csv).
    """


@main.command()
@click.argument("file")
@click.option("--out", required=True, metavar="MODEL", help="Where to save the model.")
@click.option("--overwrite", is_flag=True, help="Replace a model that is already there.")
@options.selection
@unlabeled_option
@options.settings
@options.reading
@options.as_json
@computes
def fit(out: str, overwrite: bool, as_json: bool, **problem: Any) -> None:
    """Fit a model to FILE. Settings that are left out are chosen from the data."""
    from .. import views
    from ..execution.devices import require
    from ..storage.models import check_destination

    check_destination(out, overwrite)
    require(problem["settings"].get("device", "cpu"))
    with _problem(**problem) as (model, data):
        model.fit(*data).save(out, overwrite)
    show(as_json, views.facts(model) | {"out": out}, f"{views.model_text(model)}\nSaved to {out}.")


@main.command()
@click.argument("file")
@options.selection
@unlabeled_option
@options.settings
@options.reading
@options.as_json
@computes
def plan(as_json: bool, **problem: Any) -> None:
    """Show what a fit to FILE would take with each method."""
    with _problem(**problem) as (model, data):
        found = model.plan(*data)
    show(as_json, asdict(found), repr(found))


@main.command()
@click.argument("model")
@click.argument("file", required=False)
@click.option("--out", required=True, metavar="FILE", help="Where to write; it must not exist.")
@click.option(
    "--grid",
    type=options.pairs,
    metavar="AXES",
    help="Predict on a grid in place of FILE: lon=0:360:0.25,lat=-90:90:0.25, ends included.",
)
@click.option("--std", is_flag=True, help="Add the standard deviation of a new observation.")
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
@options.as_json
@computes
def predict(
    model: str,
    file: str | None,
    out: str,
    grid: dict[str, str] | None,
    std: bool,
    where: str | None,
    max_distance: Any,
    features: list[str] | None,
    device: str,
    reading: Given,
    as_json: bool,
) -> None:
    """Predict with MODEL at the rows of FILE, or on a grid.

    A table is written again, in order, with the prediction as its last column.
    """
    if (file is None) == (grid is None):
        raise click.UsageError("Give either a FILE or --grid to predict on.")
    from ..data.files import grids, transfer, writing
    from ..data.files.variables import Query

    writing.check_destination(out)
    fitted = _load(model, device)

    def evaluate(X: Any, mask: Any) -> Any:
        return fitted.predict(X, std, mask, max_distance)

    query = Query.of(fitted, features)
    reading |= {"levels": query.levels}
    points = grids.regular_grid(grid or {}, fitted.report_["calendars"])
    with _open(file, reading) if file else nullcontext(points) as source:
        names = transfer.predict(evaluate, source, query, where, out)
    show(as_json, {"out": out, "variables": names}, f"Saved {', '.join(names)} to {out}.")


@main.command()
@click.argument("model")
@click.argument("file")
@click.option("--target", type=options.names, metavar="NAMES", help="Default: the model's.")
@click.option("--weights", metavar="NAME", help="The variable that holds each row's weight.")
@options.features
@options.device
@options.reading
@options.as_json
@computes
def score(
    model: str,
    file: str,
    target: list[str] | None,
    weights: str | None,
    features: list[str] | None,
    device: str,
    reading: Given,
    as_json: bool,
) -> None:
    """Print the R² of MODEL on the rows of FILE."""
    from .. import views
    from ..data.files.variables import Query, scoring_data

    fitted = _load(model, device)
    targets = target or views.facts(fitted)["targets"]
    query = Query.of(fitted, features)
    with _open(file, reading | {"levels": query.levels}) as source:
        r2 = fitted.score(*scoring_data(source, query, targets, weights))
    show(as_json, {"r2": r2}, f"R2 = {r2:.6f}")


@main.command()
@click.argument("model")
@options.as_json
def info(model: str, as_json: bool) -> None:
    """Check MODEL, and show what it was fitted on and how."""
    from .. import views
    from ..estimator import load

    fitted = load(model)
    show(as_json, views.facts(fitted), views.model_text(fitted))


@main.command()
@click.argument("file")
@click.argument("out")
@click.option("--variables", type=options.names, metavar="NAMES", help="Keep only these.")
@click.option("--drop", type=options.names, metavar="NAMES", help="Leave these out.")
@options.reading
@options.as_json
@computes
def convert(
    file: str,
    out: str,
    variables: list[str] | None,
    drop: list[str] | None,
    reading: Given,
    as_json: bool,
) -> None:
    """Copy FILE to OUT, in the format that OUT's ending names."""
    from ..data.files import transfer, writing

    writing.check_destination(out)
    with _open(file, reading) as source:
        names = transfer.convert(source, out, variables, drop or ())
    show(as_json, {"out": out, "variables": names}, f"Saved {len(names)} variables to {out}.")


@contextmanager
def _problem(
    file: str, unlabeled: str | None, selection: Given, settings: Given, reading: Given
) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """An estimator, and the arguments of its ``fit`` or ``plan``."""
    from ..data.files.variables import training_data
    from ..estimator import DKRR
    from ..selection.request import Request

    model = DKRR(**settings)
    Request.parse(model.get_params(), unlabeled is not None)  # a typo need not wait for a file
    reading = reading | {"workdir": model.workdir}
    with ExitStack() as files:
        data = training_data(files.enter_context(_open(file, reading)), **selection)
        if unlabeled:
            extra = files.enter_context(_open(unlabeled, reading))
            data = (*data, extra.dataset(extra.readable_names))
        yield model, data


def _load(model: str, device: str) -> Any:
    from ..estimator import load
    from ..execution.devices import require

    require(device)
    return load(model).set_params(device=device)


def _open(file: str, reading: Given) -> Any:
    from ..data.files.formats import open_file
    from ..data.files.source import Reading

    return open_file(file, Reading(**reading))
