"""What a notebook shows of plans and models."""

import json
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest

from dask_dkrr import DKRR, load
from dask_dkrr.diagnostics import views

matplotlib.use("agg")

NASTY = r"<script>alert('x')</script> & $\frac$"
X = pd.DataFrame(np.random.default_rng(0).uniform(size=(200, 2)), columns=[NASTY, "idle"])
Y = pd.DataFrame({"<b>y</b>": np.sin(5 * X[NASTY]), "z": X[NASTY] ** 2})


@pytest.fixture(scope="module")
def model():
    return DKRR().fit(X, Y)


def test_names_stay_text_in_html(model):
    for page in model._repr_mimebundle_()["text/html"], views.plan_html(model.plan(X, Y)):
        tree = ElementTree.fromstring(page)
        assert not {"script", "b"} & {element.tag for element in tree.iter()}
        assert NASTY in "".join(tree.itertext())


def test_facts_are_strict_json(model):
    facts = views.as_json(views.facts(model) | {"edge": np.array([np.inf, 1])})
    again = json.loads(json.dumps(facts, allow_nan=False))
    assert (again["targets"], again["lam"], again["edge"]) == (list(Y), model.lam_, [None, 1])


def test_a_saved_model_plots_its_held_out_rows_and_features(model, tmp_path):
    model.save(tmp_path / "model")
    figure = load(tmp_path / "model").plot()
    figure.savefig(tmp_path / "fit.png")
    *panels, features = figure.axes
    assert len(panels) == 4
    for axes, name in zip(panels[::2], Y, strict=True):
        predicted, observed = np.asarray(axes.collections[0].get_offsets()).T
        assert name in axes.get_ylabel()
        assert np.abs(observed[:, None] - Y[name].to_numpy()).min(axis=1).max() < 1e-6
        np.testing.assert_allclose(predicted, observed, atol=0.1)
    assert features.get_yticklabels()[0].get_text() == "idle"


def test_a_fit_that_tuned_nothing_says_why_it_has_no_plot():
    given = DKRR("average", kernel="gaussian", sigma=1.0, lam=1e-3).fit(X, Y)
    with pytest.raises(ValueError, match="held out no rows"):
        given.plot()


def test_widths_are_shown_with_their_units():
    days = pd.date_range("2020", periods=len(X))
    rows = pd.DataFrame({"lon": 90 * X.idle, "lat": 60 * X[NASTY], "time": days})
    sigma = {"lon": 900.123456, "lat": 900.123456, "time": "33.333333333 days"}
    fitted = DKRR("average", kernel="gaussian", sigma=sigma, lam=1e-3).fit(rows, Y.z)
    assert "lon: 900.1 km, lat: 900.1 km, time: 33.3333 days" in views.model_text(fitted)
