"""What a model is made of: each term, its features, its widths and its share of the variance."""

import itertools
import math
from typing import Any

import numpy as np

from ..core.arrays import Block, Matrix, Vector
from ..features.axes import Axes
from ..features.encodings import SphereFeature
from ..kernels.base import Kernel, Scaled, Sum, unwarped
from ..kernels.named import Named
from ..kernels.radial import Lifted
from ..linalg.scaling import STOP
from ..stages.maps import FixedMap, Map
from ..stages.trend import Trend
from .views import as_json, as_text

SHARE_ROWS = 1000
PAIRED_ROWS = 200
IDLE = 0.01  # of the effect of the feature that matters most

Facts = dict[str, Any]


def named_terms(kernel: Kernel) -> list[Kernel]:
    """The terms of a kernel as it was given, without their amplitudes and warps."""
    kernel = unwarped(kernel)[0]
    if isinstance(kernel, Sum):
        return [term for part in kernel.parts for term in named_terms(part)]
    return named_terms(kernel.kernel) if isinstance(kernel, Scaled) else [kernel]


def terms_of(
    axes: Axes,
    stated: Kernel,
    resolved: Kernel,
    level: float,
    sample: Block,
    trend: Trend | None,
    fixed: tuple[FixedMap, Map] | None,
) -> list[Facts]:
    """Each with its share of the variance of a sample, on average over the targets."""
    X, y, _, _ = sample.take(slice(SHARE_ROWS))
    found: list[Facts] = []
    rest, unit = y, np.where(y.var(axis=0) > 0, y.var(axis=0), 1)

    def add(facts: Facts, values: Matrix) -> Matrix:
        found.append(facts | {"share": np.mean(values.var(axis=0) / unit)})
        return rest - values

    if fixed:
        facts = {"term": "fixed map", "along": fixed[0].along, "cycles": list(fixed[0].cycles)}
        rest = add(facts, fixed[1].predict(X))
    if trend:
        names = [axes.coordinate_names[column] for column in trend.terms.columns]
        rest = add({"term": "trend", "features": names}, trend.predict(X))
    terms = named_terms(stated) if resolved.fused else [stated]
    sizes = np.append(_variances(resolved, X[:PAIRED_ROWS]), level)
    shares = np.mean(rest.var(axis=0) / unit) * sizes / sizes.sum()
    described = [*(_described(term, axes, X) for term in terms), {"term": "noise"}]
    found += [facts | {"share": share} for facts, share in zip(described, shares, strict=True)]
    total = sum(facts["share"] for facts in found) or 1
    return [facts | {"share": float(facts["share"] / total)} for facts in found]


def _variances(kernel: Kernel, X: Matrix) -> Vector:
    """How much each term varies over the rows: a very wide one is mostly a constant."""
    if not kernel.fused:
        matrices = [kernel.matrix(X, X)]
    else:
        Z, profile = kernel.form.around(X)(X), kernel.form.profile
        matrices = [
            Lifted(term[None]).matrix(Z[:, : int(term[STOP])], Z[:, : int(term[STOP])])
            for term in profile
        ]
    return np.array([max(each.diagonal().mean() - each.mean(), 0) for each in matrices])


def _described(term: Kernel, axes: Axes, X: Matrix) -> Facts:
    if not isinstance(term, Named):
        return {"term": "a kernel of your own"}
    own = axes.with_cycle(term.period)[0] if term.period else axes
    facts = {"term": term.name, "sigma": own.widths_by_name(term.sigma, term.on)}
    facts |= {"ignores": ignored} if (ignored := _ignored(term, axes, own, X)) else {}
    facts |= {"period": dict(term.period)} if term.period else {}
    return facts | ({"grain": _grain(term, axes, X)} if term.grain is not None else {})


def _ignored(term: Named, axes: Axes, own: Axes, X: Matrix) -> list[str]:
    """The widths of features that move the term far less than another does."""
    form, moves = term.resolved(axes).form, []
    for encoding in axes.encodings:
        varied = np.repeat(X[:1], len(X), axis=0)
        varied[:, axes.columns[encoding]] = X[:, axes.columns[encoding]]
        moves.append(np.linalg.norm(form.columns(varied).std(axis=0) * form.factors))
    idle = itertools.compress(own.encodings, np.less(moves, IDLE * max(moves)))
    keys = [key for each in idle for width in each.widths for key in width.keys]
    return [key for key in own.widths_by_name(term.sigma, term.on) if key in keys]


def _grain(term: Named, axes: Axes, X: Matrix) -> Facts | str:
    """On a plane, or on the sphere at the middle of the rows."""
    middle = X[np.argmin(np.square((X - X.mean(axis=0)) / (X.std(axis=0) + 1e-100)).sum(axis=1))]
    steps = np.eye(X.shape[1])[axes.directions]
    if spheres := axes.of_kind(SphereFeature):
        columns = axes.columns[spheres[0]]
        east = np.cross([0, 0, 1], middle[columns]) + np.array([1e-9, 0, 0])
        local = np.array([east, np.cross(middle[columns] + 1e-9, east)])
        steps = local / np.linalg.norm(local, axis=1)[:, None] @ np.eye(X.shape[1])[columns]
    if len(steps) != 2:
        return "oblique"
    columns_of = term.resolved(axes).form.columns
    _, sizes, _ = found = np.linalg.svd(columns_of(middle + steps) - columns_of(middle[None]))
    angle = math.degrees(math.atan2(found[0][1, 1], found[0][0, 1])) % 180
    first, second = (
        ("east", "north") if spheres else (axes.coordinate_names[c] for c in axes.directions)
    )
    return {
        "stretch": sizes[0] / max(sizes[1], 1e-100),
        "degrees": angle,
        "from": first,
        "to": second,
    }


def in_words(terms: list[Facts], sphere: list[str] | None) -> list[str]:
    """A line for each term, the largest first."""
    ranked = sorted(terms, key=lambda facts: -facts["share"])
    return [f"{_percent(facts['share'])}: {_words(facts, sphere or [])}" for facts in ranked]


def _percent(share: float) -> str:
    return f"{share:.0%}" if share > 0.095 else f"{share:.1%}" if share >= 0.001 else "under 0.1%"


def _words(facts: Facts, sphere: list[str]) -> str:
    match facts:
        case {"along": along, "cycles": cycles}:
            seasonal = f", with a cycle of {as_text(as_json(cycles))}" * bool(cycles)
            return f"a map that is fixed along {along}{seasonal}"
        case {"features": names}:
            return f"a linear trend in {as_text(names)}"
        case {"sigma": sigma}:
            shown = [name for name in sigma if name not in facts.get("ignores", ())]
            widths = {name: as_text(as_json(sigma[name])) for name in shown}
            widths |= {name: f"{widths[name]} km" for name in sphere if name in widths}
            words = [f"{facts['term']} with widths {as_text(widths)}"]
            words += [f"a cycle of {period}" for period in facts.get("period", {}).values()]
            match facts.get("grain"):
                case {"stretch": stretch, "degrees": angle, "from": first, "to": second}:
                    direction = f"{round(angle) % 180}° from {first} to {second}"
                    words.append(f"{stretch:.1f} times as long at {direction}")
                case str(kind):
                    words.append(f"an {kind} grain")
            return "; ".join(words)
    return facts["term"]


def slopes_of(trend: Trend, axes: Axes) -> dict[str, tuple[Vector, Vector]]:
    """By feature, the slope of each target and its standard error."""
    names = (axes.coordinate_names[column] for column in trend.terms.columns)
    return dict(zip(names, zip(trend.slopes, trend.standard_errors, strict=True), strict=True))
