"""A picture of a fit: predictions for held-out rows, their errors, and what the features matter."""

from typing import Any

import numpy as np
from scipy.special import ndtr

from ..core.arrays import Vector

MOST_FEATURES = 15
MOST_POINTS = 5000
COLOUR = "#1f6fb2"


def plot_fit(fitted: Any) -> Any:
    """A matplotlib figure of a ``Fitted``, with a row of panels for each target."""
    if fitted.held_out is None:
        raise ValueError(
            "This fit held out no rows, because there was nothing to tune or too little data. "
            "Leave one of kernel, sigma and lam at 'auto', and fit again."
        )
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Plotting needs matplotlib: pip install 'dask_dkrr[plot]'.") from error

    held, targets = fitted.held_out, fitted.predictor.targets
    relevance = fitted.report.get("relevance")
    shape = len(targets.names), 3 if relevance else 2
    figure = pyplot.figure(figsize=(3.8 * shape[1], 3.6 * shape[0]), layout="constrained")
    panels = figure.add_gridspec(*shape)
    for t, (name, attrs) in enumerate(zip(targets.names, targets.attrs, strict=True)):
        known = np.isfinite(held.observed[:, t] - held.predicted[:, t])
        observed, predicted = held.observed[known, t], held.predicted[known, t]
        label = _literal(f"{name} ({attrs['units']})" if "units" in attrs else name)
        left, middle = (figure.add_subplot(panels[t, column]) for column in (0, 1))
        if known.any():
            _agreement(left, observed, predicted, label)
            _residuals(middle, observed - predicted, held.deviation[known, t], label)
        else:
            left.set_title(f"No held-out row has {label}")
    if relevance:
        _relevance(figure.add_subplot(panels[:, 2]), relevance)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    if "inline" in pyplot.get_backend():
        pyplot.close(figure)  # or a notebook would show it twice
    return figure


def _agreement(axes: Any, observed: Vector, predicted: Vector, label: str) -> None:
    shown = slice(None, None, 1 + len(observed) // MOST_POINTS)
    axes.scatter(predicted[shown], observed[shown], s=8, alpha=0.4, color=COLOUR, linewidths=0)
    axes.axline((observed[0], observed[0]), slope=1, color="black", linewidth=0.8)
    error = np.sqrt(np.mean((observed - predicted) ** 2))
    title = f"{len(observed):,} held-out rows: RMSE {error:.3g}"
    axes.set(title=title, xlabel=f"predicted {label}", ylabel=f"observed {label}")


def _residuals(axes: Any, residuals: Vector, deviations: Vector, label: str) -> None:
    """The errors, beside those that the model's own standard deviations lead one to expect."""
    reach = float(np.quantile(np.abs(residuals), 0.99)) or 1.0
    edges = np.linspace(-reach, reach, 42)
    axes.hist(residuals, edges, color=COLOUR, alpha=0.7, label="found")
    if (deviations > 0).all():
        expected = np.diff(ndtr(edges[:, None] / deviations).sum(axis=1))
        axes.stairs(expected, edges, color="black", linewidth=0.8, label="expected")
        axes.legend(frameon=False)
    axes.set(title="Residuals", xlabel=f"observed − predicted {label}", ylabel="rows")


def _relevance(axes: Any, relevance: dict[str, float]) -> None:
    names = sorted(relevance, key=relevance.__getitem__)[-MOST_FEATURES:]
    axes.barh(range(len(names)), [relevance[name] for name in names], 0.6, color=COLOUR)
    axes.set_yticks(range(len(names)), [_literal(name) for name in names])
    rest = f" (top {len(names)} of {len(relevance)})" if len(names) < len(relevance) else ""
    axes.set(title=f"Features{rest}", xlabel="relevance")


def _literal(text: str) -> str:
    """Matplotlib reads what stands between dollar signs as a formula."""
    return text.replace("$", r"\$")
