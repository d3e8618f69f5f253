"""A plan or a fitted model as text, as HTML and as JSON."""

import html
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..tables.projections import WKT, crs_of, title

STYLE = "text-align: left; white-space: pre-line"
MOST_ITEMS = 12  # of a list in one line
_GROWING = re.compile("{0} within {0} of {0}".format(r"(-?\d+(?:\.\d+)?(?:e[-+]\d+)?)"))


def facts(model: Any) -> dict[str, Any]:
    """What a fitted ``DKRR`` chose and found."""
    chosen = ("method", "kernel", "sigma", "lam", "noise", "n_samples")
    targets = {"targets": list(model.report_["rows_used"])}
    return targets | {name: getattr(model, f"{name}_") for name in chosen} | model.report_


def as_json(value: Any) -> Any:
    """In JSON's own types, with null for what is not finite."""
    match value:
        case Mapping():
            return {str(key): as_json(item) for key, item in value.items()}
        case list() | tuple() | np.ndarray():
            return [as_json(item) for item in value]
        case np.timedelta64():
            return str(value)
        case np.generic():
            return as_json(value.item())
        case float() if not math.isfinite(value):
            return None
        case None | int() | float() | str():
            return value
    return getattr(value, "__name__", str(value))


def model_text(model: Any) -> str:
    rows = _described(model)
    width = max(map(len, rows))
    indented = {label: text.replace("\n", "\n  " + " " * width) for label, text in rows.items()}
    return "\n".join(f"{label:<{width}}  {text}" for label, text in indented.items())


def model_html(model: Any) -> str:
    rows = [(label, [text]) for label, text in _described(model).items()]
    return _table(f"DKRR fitted on {model.n_samples_:,} rows", [], rows)


def plan_html(plan: Any) -> str:
    columns = [method.described() for method in plan.values()]
    labels = dict.fromkeys(label for column in columns for label in column)
    rows = [(label, [column.get(label, "") for column in columns]) for label in labels]
    return _table(f"Plan for {plan.rows:,} rows of {as_text(as_json(plan.features))}", plan, rows)


def _described(model: Any) -> dict[str, str]:
    found = as_json(facts(model))
    del found["n_samples"]  # rows_used says more
    found.pop("terms", None)  # and so does "model"
    lines = found.pop("model", [])
    for name in found["sphere"] or ():
        if isinstance(found["sigma"], dict) and name in found["sigma"]:
            found["sigma"][name] = f"{as_text(found['sigma'][name])} km"
    if found["sphere"] and found["distance_resolution"]:
        found["distance_resolution"] = f"{found['distance_resolution']:.3g} km"
    if place := found.get("projection"):  # WKT runs to a page, and begins with a name
        found["projection"] = (
            f"{as_text(place['features'])} in {title(crs_of({WKT: place['crs']}))}"
        )
    texts = {name.replace("_", " "): as_text(value) for name, value in found.items()}
    return {label: text for label, text in ({"model": "\n".join(lines)} | texts).items() if text}


def as_text(value: Any, between: str = ", ") -> str:
    match value:
        case dict():
            items = ((key, as_text(item), isinstance(item, dict)) for key, item in value.items())
            texts = [f"{k} ({t})" if nested else f"{k}: {t}" for k, t, nested in items if t]
            return as_text(texts, "; " if any(", " in text for text in texts) else ", ")
        case list():
            rest = [f"and {len(value) - MOST_ITEMS:,} more"] * (len(value) > MOST_ITEMS)
            return between.join([*map(as_text, value[:MOST_ITEMS]), *rest])
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:.4g}"
        case str() if days := re.fullmatch(r"(\d+\.\d+) days", value):
            return f"{float(days[1]):.6g} days"
        case str() if growing := _GROWING.fullmatch(value):
            return "{:.4g} within {:.4g} of {:.4g}".format(*map(float, growing.groups()))
    return value or ""


def _table(title: str, heads: Iterable[str], rows: list[tuple[str, list[str]]]) -> str:
    def cells(tag: str, texts: Iterable[str]) -> str:
        # The classes keep Jupyter from typesetting a name that has dollar signs.
        start = f'<{tag} class="tex2jax_ignore mathjax_ignore" style="{STYLE}">'
        return "".join(f"{start}{html.escape(text)}</{tag}>" for text in texts)

    head = f"<thead><tr>{cells('th', ['', *heads])}</tr></thead>" if heads else ""
    body = "".join(f"<tr>{cells('th', [label])}{cells('td', texts)}</tr>" for label, texts in rows)
    return f"<div>{cells('strong', [title])}<table>{head}<tbody>{body}</tbody></table></div>"
