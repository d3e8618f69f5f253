"""The classifier: least squares on indicators of the classes, calibrated on held-out rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import dask
import dask.array as da
import numpy as np
import pandas as pd
import scipy  # which loads its parts on first use
import xarray as xr
from scipy.special import expit, log_expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from . import estimator
from .core.arrays import Matrix, Vector
from .estimator import DKRR
from .execution.devices import running_on
from .features.schema import Targets
from .inputs import classes
from .inputs.outputs import RowFunction, apply_to
from .linalg import backends
from .predictor import Predictor
from .storage.folders import PathLike

# The rows of a rare class are no bad rows, and probabilities need no error bars.
FOR_INDICATORS = {"loss": "squared", "target_transform": None, "error_bars": "uniform"}
# A link's settings: an offset, the weights of the two tails, and the log of each one's softness.
FIRST_LINK = np.array([0, 1, 1, -3.0, -3.0])  # about the identity between 0 and 1
LINK_PRIOR = 1.0  # the spread of each, which matters only for few held-out rows
LINK_LIMITS = [(-20, 20), (0.01, 20), (0.01, 20), (-7, 1), (-7, 1)]


class DKRRClassifier(ClassifierMixin, BaseEstimator):
    """Kernel classification on data of any size, with calibrated probabilities.

    It takes the settings and the inputs of :class:`DKRR`. Rows without a label are left out.

    Attributes:
        classes_: The labels, sorted.
        regressor_: The :class:`DKRR` that was fitted to the classes' indicators.
        report_: That of the regressor, with ``classes`` and the ``links`` that calibrate it.
    """

    __init__ = DKRR.__init__
    device: str
    workdir: PathLike | None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit, on the current Dask scheduler. ``y`` has a label for each row."""
        labels = classes.one_column(y)
        known = classes.classes_of(labels)
        wanted = np.arange(len(known) == 2, len(known))  # of two, one tells all
        settings = self.get_params(deep=False)
        plain = {name: value for name, value in FOR_INDICATORS.items() if settings[name] == "auto"}
        regressor = DKRR(**settings | plain)
        regressor.fit(X, classes.indicators(labels, known, wanted), sample_weight, groups=groups)
        fitted, links = regressor._result, np.tile(FIRST_LINK, (len(wanted), 1))
        if held := fitted.held_out:
            links = np.array(list(map(_likeliest_link, held.predicted.T, held.observed.T)))
        name = None if isinstance(labels, da.Array) else getattr(labels, "name", None)
        own = {"classes": known, "links": links, "label": "label" if name is None else str(name)}
        regressor._adopt(replace(fitted, report=fitted.report | own), regressor._seed)
        return self._adopt(regressor)

    def predict_proba(self, X: Any, where: Any = None) -> Any:
        """A probability for each of ``classes_``, along a last axis; lazily if ``X`` is lazy."""
        names = tuple(map(str, self._fitted.report_["classes"]))
        found = self._applied(_probabilities, Targets(names, ({},) * len(names), False), X, where)
        if isinstance(found, xr.Dataset):
            stacked = found.to_dataarray("class", "probability").transpose(..., "class")
            return stacked.assign_coords({"class": self.classes_})
        return found.to_numpy() if isinstance(found, pd.DataFrame) else found

    def predict(self, X: Any, where: Any = None) -> Any:
        """The likeliest label of each row; NaN where it is masked or has no position."""
        name = self._fitted.report_["label"]
        numbers = self._applied(_likeliest_class, Targets((name,), ({},), True), X, where)
        return classes.labelled(numbers, self.classes_)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of right labels, among the rows that have a label and a prediction."""
        parts = (
            self.predict(X),
            classes.one_column(y),
            1.0 if sample_weight is None else sample_weight,
        )
        if isinstance(parts[0], xr.DataArray):
            parts = xr.broadcast(*map(xr.DataArray, parts))  # type: ignore[assignment]
        guess, truth, weights = np.broadcast_arrays(*map(np.asarray, dask.compute(*parts)))
        known = pd.notna(guess) & pd.notna(truth)
        return float(np.average(guess[known] == truth[known], weights=weights[known]))

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the model as a Zarr group, which ``dask_dkrr.load`` opens."""
        self._fitted.save(path, overwrite)

    def _applied(self, function: Callable[..., Matrix], result: Targets, X: Any, where: Any) -> Any:
        predictor = self._fitted._result.predictor
        entries = sum(each.model.entries_per_prediction for each in predictor.components)
        districts = predictor.components[0].model.districts(False)
        with running_on(self.device):
            evaluate = backends.bound(partial(function, predictor, self.report_["links"]))
            rows = RowFunction(evaluate, predictor.features, (result,), entries, districts)
            return apply_to(rows, X, where, self.workdir)[0]

    def _adopt(self, regressor: DKRR) -> Self:
        self.regressor_, self.report_ = regressor, regressor.report_
        self.classes_, self.n_features_in_ = self.report_["classes"], regressor.n_features_in_
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(regressor, "feature_names_in_"):
            self.feature_names_in_ = regressor.feature_names_in_
        return self

    @property
    def _fitted(self) -> DKRR:
        if "regressor_" not in vars(self):
            raise NotFittedError("This DKRRClassifier is not fitted yet. Call fit first.")
        return self.regressor_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = DKRR().__sklearn_tags__().input_tags
        return tags


def load(path: PathLike, kernel: Callable[..., Any] | None = None) -> Any:
    """Open a saved model, after checking all of it. A callable ``kernel`` must be passed again."""
    return as_fitted(estimator.load(path, kernel))


def as_fitted(model: DKRR) -> DKRR | DKRRClassifier:
    """The classifier whose regressor this is, or else the model itself."""
    if "classes" not in model.report_:
        return model
    return DKRRClassifier(**model.get_params(deep=False))._adopt(model)


def _log_odds(scores: Matrix, links: Matrix) -> Matrix:
    """Like those of the scores themselves, but going on in straight lines past 0 and 1."""
    offset, low, high, *softness = links.T
    tails = [
        np.log(np.logaddexp(0, (each / np.exp(soft)).clip(-500))) + soft
        for each, soft in zip((scores, 1 - scores), softness, strict=True)
    ]
    return offset + low * tails[0] - high * tails[1]


def _likeliest_link(scores: Vector, observed: Vector) -> Vector:
    scores, signs = scores[np.isfinite(scores)], np.sign(observed[np.isfinite(scores)] - 0.5)

    def loss(link: Vector) -> float:
        prior = np.sum(((link - FIRST_LINK) / LINK_PRIOR) ** 2) / 2
        return prior - log_expit(signs * _log_odds(scores, link)).sum()

    return scipy.optimize.minimize(loss, FIRST_LINK, method="L-BFGS-B", bounds=LINK_LIMITS).x


def _probabilities(predictor: Predictor, links: Matrix, X: Matrix) -> Matrix:
    odds = _log_odds(predictor.values(X), links)
    return expit(np.hstack([-odds, odds])) if len(links) == 1 else softmax(log_expit(odds), axis=1)


def _likeliest_class(predictor: Predictor, links: Matrix, X: Matrix) -> Matrix:
    return _probabilities(predictor, links, X).argmax(axis=1)[:, None].astype(float)
