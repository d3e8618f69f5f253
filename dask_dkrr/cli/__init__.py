"""The ``dkrr`` command. Heavy libraries are imported inside commands, so that help is instant."""

import warnings
from typing import Any

import click

from .. import __version__
from .options import estimator_options, names


class _Commands(click.Group):
    """Shows what the user can fix as one message, without a traceback."""

    def invoke(self, context: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: click.echo(f"Warning: {message}", err=True)
            try:
                return super().invoke(context)
            except (ValueError, OSError, MemoryError) as error:
                raise click.ClickException(str(error)) from error


@click.group(cls=_Commands)
@click.version_option(__version__)
def main() -> None:
    """Kernel ridge regression for data larger than memory."""


@main.command()
@click.argument("store")
@click.option("--target", required=True, callback=names, help="Variables to predict: v or u,v.")
@click.option("--features", callback=names, help="Variables to predict from: a,b.")
@estimator_options
@click.option("--weights", help="The variable that holds each row's weight.")
@click.option("--out", required=True, help="Where to save the model.")
@click.option("--overwrite", is_flag=True, help="Replace a model that is already there.")
def fit(
    store: str,
    target: list[str],
    features: list[str] | None,
    weights: str | None,
    out: str,
    overwrite: bool,
    **settings: Any,
) -> None:
    """Fit a model to the Zarr store STORE."""
    from ..data import files
    from ..estimator import DKRR
    from ..storage.models import check_destination

    check_destination(out, overwrite)
    X, y, weight = files.select(files.open_store(store), target, features, weights)
    model = DKRR(**{name: value for name, value in settings.items() if value is not None})
    model.fit(X, y, weight).save(out, overwrite)
    click.echo(
        f"Fitted {model.n_samples_:,} rows in {model.report_['seconds']:.1f} s with "
        f"method={model.method_}, kernel={model.kernel_}, lam={model.lam_:.3g}. Saved to {out}."
    )


@main.command()
@click.argument("model")
@click.argument("store")
@click.option("--out", required=True, help="The Zarr store to write; it must not exist.")
def predict(model: str, store: str, out: str) -> None:
    """Predict with MODEL at the rows of the Zarr store STORE."""
    from ..data import files
    from ..estimator import load

    fitted = load(model)
    X = files.features_in(files.open_store(store), getattr(fitted, "feature_names_in_", None))
    files.write_store(fitted.predict(X), out)
    click.echo(f"Saved predictions to {out}.")
