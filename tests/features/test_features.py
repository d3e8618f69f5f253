"""The sphere, cycles, dates and categories, against the oracle on coordinates made by hand."""

import datetime

import cftime
import dask
import dask.dataframe as dd
import numpy as np
import oracle
import pandas as pd
import pytest

from dask_dkrr import DKRR, load
from dask_dkrr.features.encodings import NumberFeature

LAM, N = 1e-3, 200
rng = np.random.default_rng(0)
LON, LAT = rng.uniform(-180, 180, N), np.degrees(np.arcsin(rng.uniform(-1, 1, N)))
HOURS, X = rng.integers(0, 24 * 900, N), rng.uniform(0, 1, N)
TIMES = pd.Timestamp("2001-03-01") + pd.to_timedelta(HOURS, "h")
SOIL = rng.choice(["clay", "loam", "sand"], N)
Y = np.sin(np.radians(LON)) + np.cos(HOURS / 1400) + np.sin(5 * X) + (SOIL == "clay")
PLACES = pd.DataFrame({"lon": LON, "lat": LAT})
SOILS = pd.DataFrame({"x": X, "soil": SOIL})


def model(sigma, **settings):
    return DKRR(
        **{"method": "average", "kernel": "matern32", "sigma": sigma, "lam": LAM} | settings
    )


def exact(rows, sigma, queries=None):
    rows = np.column_stack(rows)
    queries = rows if queries is None else np.column_stack(queries)
    return oracle.exact(rows, Y, queries, "matern32", sigma, LAM, intercept=True)


def assert_close(result, expected):
    np.testing.assert_allclose(np.asarray(dask.compute(result)[0]), expected, 0, 1e-6)


def in_space(lon, lat):
    lon, lat = np.radians(lon), np.radians(lat)
    return 6371.0088 * np.array([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])


def on_ring(values, period):
    angle = 2 * np.pi * values / period
    return period / (2 * np.pi) * np.array([np.cos(angle), np.sin(angle)])


def one_hot(levels):
    return [(levels == level) / np.sqrt(2) for level in np.unique(SOIL)]


@pytest.fixture(params=["pandas", "dask"])
def frame(request):
    return (
        (lambda data: data) if request.param == "pandas" else lambda data: dd.from_pandas(data, 3)
    )


def test_the_circle_is_accurate_and_exact_at_quarter_turns():
    angles = np.append(rng.uniform(-1000, 1000, 10_000), np.nan)
    wrapped = NumberFeature(("angle",), period=360.0).coordinates
    np.testing.assert_allclose(wrapped(angles), on_ring(angles, 360), 0, 1e-12)
    quarters = np.sign(wrapped(np.array([-90, 0, 90, 180, 630])))
    assert quarters.tolist() == [[0, 1, 0, -1, 0], [-1, 0, 1, 0, -1]]


def test_plain_lon_and_lat_are_a_sphere_in_km(frame):
    fitted = model(3000).fit(frame(PLACES), Y)
    assert fitted.report_["sphere"] == ["lon", "lat"]
    assert_close(fitted.predict(frame(PLACES)), exact(in_space(LON, LAT), 3000))


def test_the_sphere_has_no_seam():
    fitted = model(3000).fit(PLACES, Y)
    queries = {"longitude": [-110, 250, 180, -180, 0, 123], "Latitude": [10, 10, 5, 5, 90, 90]}
    first, second = fitted.predict(pd.DataFrame(queries)).to_numpy().reshape(3, 2).T
    np.testing.assert_allclose(first, second, 0, 1e-12)


def test_the_sphere_can_be_named_or_turned_off(frame):
    rows = np.column_stack([LAT, X, LON])
    expected = exact([*in_space(LON, LAT), X], [3000, 3000, 3000, 2])
    assert_close(model([3000, 2, 3000], sphere=(2, 0)).fit(rows, Y).predict(rows), expected)
    assert_close(model(30, sphere=None).fit(PLACES, Y).predict(PLACES), exact([LON, LAT], 30))
    assert model(30).fit(frame(PLACES * 1000), Y).report_["sphere"] is None


def test_a_period_wraps_a_number():
    fitted = model(40, period={"angle": 360}).fit(pd.DataFrame({"angle": LON}), Y)
    assert_close(fitted.predict(pd.DataFrame({"angle": LON + 720})), exact(on_ring(LON, 360), 40))


SPELLINGS = {
    "seconds": TIMES.as_unit("s"),
    "nanoseconds": TIMES.as_unit("ns"),
    "zone": TIMES.tz_localize("UTC").tz_convert("Australia/Adelaide"),
    "objects": pd.Series(TIMES.to_pydatetime(), dtype=object),
    "text": TIMES.tz_localize("UTC").tz_convert("America/Lima").map(pd.Timestamp.isoformat),
    "periods": TIMES.to_period("h"),
    "arrow": pd.Series(TIMES).astype("timestamp[ms][pyarrow]"),
    "cftime": cftime.num2date(HOURS, "hours since 2001-03-01"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_of_a_date_is_the_same_date(spelling, frame):
    with dask.config.set({"dataframe.convert-string": False}):
        given = frame(pd.DataFrame({"time": SPELLINGS[spelling]}))
    usual, expected = pd.DataFrame({"time": TIMES}), exact([HOURS], 1200)
    assert_close(model("50 days").fit(given, Y).predict(usual), expected)
    assert_close(model("50 days").fit(usual, Y).predict(given), expected)


def test_nanoseconds_and_durations_keep_their_detail():
    ticks = pd.to_timedelta(HOURS, "ns")
    for column in (ticks, pd.Timestamp("2024-05-05") + ticks):
        data = pd.DataFrame({"t": column})
        assert_close(
            model(np.timedelta64(900, "ns")).fit(data, Y).predict(data), exact([HOURS], 900)
        )


@pytest.mark.parametrize(
    ("calendar", "year"), [("360_day", 360), ("noleap", 365), ("standard", 365.2425)]
)
def test_a_date_with_a_period_has_a_cycle_and_a_trend(calendar, year):
    data = pd.DataFrame({"time": cftime.num2date(HOURS, "hours since 0850-01-01", calendar)})
    sigma = {"time": "2 years", "time_cycle": datetime.timedelta(40)}
    expected = exact([HOURS / 24, *on_ring(HOURS / 24, year)], [2 * year, 40, 40])
    assert_close(model(sigma, period={"time": "1 year"}).fit(data, Y).predict(data), expected)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (cftime.num2date(HOURS, "hours since 2001-01-01", "noleap"), "noleap calendar"),
        (HOURS, "must hold dates"),
        (["03/04/2001"], "must hold dates"),
    ],
)
def test_other_calendars_and_numbers_are_no_dates(column, message):
    with pytest.raises(ValueError, match=message):
        model("50 days").fit(pd.DataFrame({"time": TIMES}), Y).predict(
            pd.DataFrame({"time": column})
        )


def test_missing_dates_and_levels_drop_rows_and_predict_nan(frame):
    data = SOILS.assign(time=TIMES)
    data.loc[3, "time"], data.loc[5, "soil"] = pd.NaT, None
    fitted = model([1, 1, "50 days"]).fit(frame(data), Y)
    assert fitted.n_samples_ == N - 2
    assert np.flatnonzero(fitted.predict(data).isna()).tolist() == [3, 5]


@pytest.mark.parametrize("dtype", [str, object, "category"])
def test_levels_are_one_apart(dtype, frame):
    fitted = model([0.3, 2]).fit(frame(SOILS.astype({"soil": dtype})), Y)
    assert fitted.report_["categories"] == {"soil": ["clay", "loam", "sand"]}
    assert_close(fitted.predict(SOILS[::-1]), exact([X, *one_hot(SOIL)], [0.3, 2, 2, 2])[::-1])


def test_an_unseen_level_is_an_even_mixture_of_the_known_ones():
    data = pd.concat([SOILS, SOILS[:9].assign(soil="unlabelled")])
    fitted = model([0.3, 0.1]).fit(data, np.append(Y, [np.nan] * 9))
    known = [fitted.predict(SOILS.assign(soil=level), True) for level in np.unique(SOIL)]
    means, deviations = np.moveaxis(known, 1, 0)
    for level in ("peat", "unlabelled"):
        mean, deviation = fitted.predict(SOILS.assign(soil=["clay"] + [level] * (N - 1)), True)
        assert_close(mean, [means[0, 0], *means.mean(axis=0)[1:]])
        assert_close(deviation[1:], np.sqrt((deviations**2).mean(axis=0) + means.var(axis=0))[1:])


def test_numbers_are_categories_only_if_declared(frame):
    codes = pd.DataFrame({"code": HOURS % 3})
    for given in (codes, codes.astype(str), codes.astype(object)):
        fitted = model(1).fit(frame(given), Y)
        assert_close(fitted.predict(codes), exact([HOURS % 3], 1))
    declared = model(1).fit(frame(codes.astype("category")), Y)
    assert declared.report_["categories"] == {"code": ["0", "1", "2"]}
    assert_close(declared.predict(codes * 1.0), declared.predict(codes))


@pytest.mark.parametrize(
    "column",
    [
        ["n/a", *X[1:].round(1)],
        ["?" if x < 0.6 else str(round(x, 1)) for x in X],
        [f"{x:.3f}".replace(".", ",") for x in X],
        TIMES.strftime("%d/%m/%Y"),
    ],
)
def test_misread_numbers_never_become_categories(column, frame):
    with pytest.raises(ValueError, match="'depth' looks like numbers or dates"):
        model(1).fit(frame(SOILS.assign(depth=column)), Y)


def test_an_id_is_left_out_and_reported(frame):
    data = pd.DataFrame({"name": [f"site {i}" for i in range(N)], "x": X})
    fitted = model(0.3).fit(frame(data), Y)
    assert list(fitted.report_["ignored"]) == ["name"]
    assert fitted.report_["features"] == ["x"]
    for queries in (data, data[["x"]]):
        assert_close(fitted.predict(queries), exact([X], 0.3))
    assert_close(model(0.3).fit(data.to_numpy(), Y).predict(data.to_numpy()), exact([X], 0.3))


def test_too_many_levels_are_refused_with_a_callable_kernel(frame):
    towns = pd.DataFrame({"x": 1.0, "town": [f"town {i % 101}" for i in range(505)]})
    with pytest.raises(ValueError, match="'town' has more than 100 levels"):
        DKRR(kernel=np.inner).fit(frame(towns), np.ones(505))


MIXED = PLACES.assign(time=TIMES, soil=SOIL, angle=360 * X)
PERIODS = {"time": pd.Timedelta(days=365), "angle": 360}


def test_tuned_widths_pass_back_in_and_survive_saving(tmp_path):
    tuned = model("auto", period=PERIODS).fit(MIXED, Y)
    assert list(tuned.sigma_) == ["lon", "lat", "time", "time_cycle", "soil", "angle"]
    queries = MIXED.assign(soil=np.where(X > 0.5, SOIL, "peat"), lon=LON + 3)
    expected = tuned.predict(queries)
    sigma = tuned.sigma_ | {"time": np.timedelta64(pd.Timedelta(days=77), "ns")}
    for name, fitted in {
        "tuned": tuned,
        "given": model(sigma, period=PERIODS).fit(MIXED, Y),
    }.items():
        fitted.save(tmp_path / name)
        loaded = load(tmp_path / name)
        assert loaded.report_ == fitted.report_
        assert_close(loaded.predict(queries), fitted.predict(queries))
        assert_close(loaded.set_params(sigma=tuned.sigma_).fit(MIXED, Y).predict(queries), expected)


def test_a_cluster_finds_the_same_features(client):
    lazy, settings = (
        dd.from_pandas(MIXED, 4),
        {"sigma": [3000, 3000, "1 year", 1, 90], "period": PERIODS},
    )
    assert_close(
        model(**settings).fit(lazy, Y).predict(lazy), model(**settings).fit(MIXED, Y).predict(MIXED)
    )


def test_a_callable_kernel_sees_the_rows_as_given():
    seen = []

    def kernel(A, B):
        seen.extend(map(tuple, A))
        return np.exp(-np.abs(A[:, :1] - B[:, 0]))

    model("auto", kernel=kernel).fit(MIXED, Y)
    days = (TIMES - pd.Timestamp(0)) / pd.Timedelta(days=1)
    rows = zip(LON, LAT, days, np.unique(SOIL, return_inverse=True)[1], 360 * X, strict=True)
    np.testing.assert_allclose(sorted(set(seen)), sorted(rows))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sphere": ("lon", "latt")}, "sphere names a feature that is not there"),
        ({"sphere": "lon"}, "sphere='lon' is not valid"),
        ({"sphere": ("lat", "lon")}, "beyond ±90°"),
        ({"sphere": ("lon", "lat"), "period": {"lon": 360}}, "sphere and period both"),
        ({"period": 360}, "Give a dict"),
        ({"period": {"angle": "1 year"}}, "does not suit 'angle'"),
        ({"period": {"time": "-1 day"}}, "does not suit 'time'"),
        ({"period": {"soil": 3}}, "does not suit 'soil'"),
        (
            {"period": PERIODS, "sigma": "auto", "kernel": np.dot},
            "period conflicts with a callable",
        ),
        ({"sigma": [1, 2, 1, 1, 1]}, "share one width in km"),
        ({"sigma": {"lon": 1}}, "no width for 'time'"),
        ({"sigma": {"long": 1}}, "sigma names 'long'"),
        ({"sigma": "3 days"}, "not a width for 'lon', 'lat'"),
        ({"sigma": [1, 1, "soon", 1, 1]}, "not a width for 'time'"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        model(**{"sigma": 1} | settings).fit(MIXED, Y)


def test_infinity_and_a_leaked_target_are_refused():
    with pytest.raises(ValueError, match="'lon' contains infinity"):
        model(1).fit(PLACES.assign(lon=np.inf), Y)
    with pytest.raises(ValueError, match="'x' is both the target and a feature"):
        model(1).fit(SOILS, SOILS.x)


def test_long_columns_are_encoded_as_short_ones_are():
    fitted = model([3000, 3000, "1 year", 1, 90], period=PERIODS).fit(MIXED, Y)
    long = dd.from_pandas(pd.concat([MIXED] * 45, ignore_index=True), 1)
    assert_close(fitted.predict(long), np.tile(fitted.predict(MIXED), 45))


def test_a_name_comes_before_a_role():
    data = pd.DataFrame({"x": LON, "y": LAT, "start": TIMES})
    fitted = model([3000, 3000, "1 year"], sphere=("x", "y")).fit(data, Y)
    assert_close(fitted.predict(data.assign(lon=0, lat=0, date=TIMES[0])), fitted.predict(data))
