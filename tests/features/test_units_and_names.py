"""Radians, pint's quantities, and names that differ in case."""

import dask.array as da
import numpy as np
import pandas as pd
import pint
import pint_xarray
import pytest
import xarray as xr

from dask_dkrr import DKRR, load

Quantity = pint_xarray.unit_registry.Quantity
LON, LAT = np.random.default_rng(0).uniform((-180, -80), (180, 80), (300, 2)).T
Y = np.cos(np.radians(LAT)) * np.sin(np.radians(LON))
KM = np.linspace(0, 3, 40)
WAVE = np.sin(KM)


def model(sigma=2.0, **settings):
    return DKRR("average", kernel="gaussian", sigma=sigma, lam=1e-10, **settings)


def cells(*units):
    def angle(role, degrees, unit):
        values = np.radians(degrees) if unit.startswith("rad") else degrees
        return "cell", values, {"standard_name": role, "units": unit}

    return xr.Dataset(
        {"a": angle("longitude", LON, units[0]), "b": angle("latitude", LAT, units[1])}
    )


MIXES = [("radian", "radian"), ("degrees_east", "degrees_north"), ("rad", "degrees")]


@pytest.mark.parametrize("units", MIXES)
def test_radians_and_degrees_mix(units, tmp_path):
    model(6000).fit(cells(*units), Y).save(tmp_path / "m.zarr")
    fitted = load(tmp_path / "m.zarr")
    assert fitted.report_["sphere"] == ["a", "b"]
    for other in MIXES:
        for X in cells(*other), cells(*other).rename(a="p", b="q").chunk(70):
            np.testing.assert_allclose(fitted.predict(X), Y, atol=1e-3)


def test_a_lone_longitude_in_radians_wraps():
    fitted = model().fit(cells("rad", "rad")[["a"]], np.sin(np.radians(LON)))
    east = xr.Dataset({"lon": ("row", [270.0], {"units": "degrees_east"})})
    assert fitted.report_["periods"] == {"a": 2 * np.pi}
    assert fitted.predict(east).item() == pytest.approx(-1, abs=1e-3)


def test_wrong_angles_are_still_refused():
    fitted = model(6000).fit(cells("rad", "rad"), Y)
    with pytest.raises(ValueError, match="radians"):
        fitted.predict(pd.DataFrame({"a": LON, "b": LAT}))
    marked = cells("degrees", "degrees").copy(deep=True)
    marked.a[0] = -999
    with pytest.raises(ValueError, match="marks a missing"):
        fitted.predict(marked)


@pytest.mark.parametrize(
    "form",
    [
        lambda v, unit: Quantity(v[:, None], unit),
        lambda v, unit: Quantity(da.from_array(v[:, None], 9), unit),
        lambda v, unit: xr.DataArray(Quantity(v, unit), name="d"),
        lambda v, unit: xr.Dataset({"d": ("row", v, {"units": unit})}).chunk(9).pint.quantify(),
        lambda v, unit: xr.Dataset(coords={"d": ("d", v, {"units": unit})}).pint.quantify().coords,
    ],
)
def test_quantities_are_converted(form, tmp_path):
    model().fit(form(KM, "km"), WAVE).save(tmp_path / "m.zarr")
    fitted = load(tmp_path / "m.zarr")
    np.testing.assert_allclose(fitted.predict(form(1000 * KM, "m")), WAVE, atol=1e-3)
    assert fitted.score(form(1000 * KM, "m"), WAVE) > 0.999
    with pytest.raises(ValueError, match=r"'second'.*'kilometer'"):
        fitted.predict(form(KM, "s"))


def test_quantities_with_an_offset_against_units_in_attributes():
    fitted = model().fit(xr.Dataset({"t": ("row", KM, {"units": "degC"})}), WAVE)
    assert fitted.predict({"t": Quantity(274.15, "K")}) == pytest.approx(np.sin(1), abs=1e-3)


def test_a_quantified_variable_on_its_coordinates():
    def wave(d, unit):
        return xr.DataArray(Quantity(WAVE, "K"), {"d": d}).pint.quantify(d=unit)

    fitted = model().fit(wave(KM, "km").coords, wave(KM, "km"))
    guess = fitted.predict(wave(1000 * KM, "m"))
    assert guess.units == "kelvin"
    np.testing.assert_allclose(guess, WAVE, atol=1e-3)


def test_a_column_of_single_quantities_is_refused():
    km = pint.UnitRegistry().km
    column = pd.Series([value * km for value in KM], dtype=object)
    with pytest.raises(ValueError, match="one by one"):
        model().fit(pd.DataFrame({"d": column, "e": KM}), WAVE)


@pytest.mark.parametrize("form", [lambda q: q, lambda q: [q], lambda q: {"x0": q}])
def test_a_width_with_units_is_refused(form):
    with pytest.raises(ValueError, match="300 meter is a pint quantity"):
        model(form(Quantity(300, "m"))).fit(Quantity(KM[:, None], "km"), WAVE)


def test_a_target_is_scored_in_the_fits_units():
    fitted = model().fit(KM[:, None], Quantity(WAVE, "km"))
    assert fitted.score(KM[:, None], Quantity(1000 * WAVE, "m")) > 0.999


def test_targets_are_scored_by_name_in_any_case():
    X = {"x": xr.DataArray(KM, dims="row")}
    y = xr.Dataset({"a": ("row", Quantity(KM, "km")), "b": ("row", WAVE, {"units": "K"})})
    fitted = model().fit(X, y)
    assert fitted.score(X, xr.Dataset({"B": y.b, "A": y.a.pint.to("m")})) > 0.999
    assert fitted.score(pd.DataFrame({"x": KM}), pd.DataFrame({"B": WAVE, "A": KM})) > 0.999
    with pytest.raises(ValueError, match="'degC'"):
        fitted.score(X, y.assign(b=y.b.assign_attrs(units="degC")))


FRAME = pd.DataFrame({"East": LON, "North": LAT, "Hour": np.arange(300.0) % 24})


def test_settings_name_features_in_any_case():
    def fit(east, north, hour):
        return model({east: 6000, hour: 90}, sphere=(east, north), period={hour: 24}).fit(FRAME, Y)

    exact, loose = fit(*FRAME), fit("east", "NORTH", "hour")
    pd.testing.assert_series_equal(loose.predict(FRAME), exact.predict(FRAME))


def test_features_match_in_any_case():
    fitted, lower = model(90.0).fit(FRAME, Y), FRAME.rename(columns=str.lower).iloc[:, ::-1]
    for X in lower, lower.to_xarray(), lower.to_xarray().to_dataarray():
        np.testing.assert_allclose(fitted.predict(X), fitted.predict(FRAME))
    assert fitted.score(FRAME.assign(hour=0), Y) == fitted.score(lower, Y)


def test_two_spellings_are_an_error():
    twice = FRAME.rename(columns=str.lower).assign(HOUR=0)
    with pytest.raises(ValueError, match="'Hour' could be 'hour', 'HOUR'"):
        model(90.0).fit(FRAME, Y).predict(twice)
    with pytest.raises(ValueError, match="only in case"):
        model(period={"Hour": 24}).fit(twice, Y)
    with pytest.raises(ValueError, match="only in case"):
        model(period={"hour": 24, "HOUR": 12}).fit(FRAME, Y)
