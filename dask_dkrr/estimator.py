"""The scikit-learn estimator."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any, Self

import dask.array as da
import numpy as np
import zarr
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from . import fitting, planning
from .diagnostics import views
from .execution.devices import running_on
from .execution.schedulers import safe_after_fork
from .features.schema import Features, Targets
from .inputs.opening import open_labels
from .inputs.problem import open_problem
from .kernels import Kernel
from .observations import Loss
from .observations.corrections import NO_ERROR
from .reporting import Fitted
from .request import STRUCTURE, Request
from .solvers.draws import Draws
from .stages.maps import FixedMap
from .storage.folders import PathLike
from .storage.saved.kernel_marks import KernelMark
from .storage.saved.models import load_model, save_model
from .storage.saved.pickling import self_contained
from .tables.dates import plain_durations
from .tables.table import Table

# Where the fit ran is no part of the model, and a URL may hold credentials.
_NOT_STORED = {"workdir": None, "device": "cpu"}


class DKRR(RegressorMixin, BaseEstimator):
    """Kernel ridge regression on data of any size.

    Minimises ``(1/W) Σ w (f(x) - y)² + lam ‖f‖ᵖ`` with ``W = Σ w``. What is left at ``"auto"`` is
    chosen from the data; what is given is obeyed.

    Args:
        method: ``"average"``, the weighted mean of exact fits on random partitions;
            ``"nystrom"``, the best fit on shared landmarks; ``"cells"``, blended local exact fits;
            or ``"fourier"``, a Fourier series, for up to three features.
        kernel: With ``r = ‖(x - u) / sigma‖``, ``"gaussian"`` is ``exp(-r²)``; ``"matern12"``,
            ``"matern32"`` and ``"matern52"`` are as in scikit-learn. Or a kernel from
            ``dask_dkrr.kernels``, such as a sum. Or any Mercer kernel, as a
            callable ``(A, B) -> matrix`` on the rows as given.
        sigma: The width in the features' own units: a number, one per feature, or a dict by name.
            It is in km on the sphere, and a duration such as ``"10 days"`` for dates.
            ``"0.5 within 2 of 0"`` is a width that grows in proportion to the distance from 0,
            once that exceeds 2.
        lam: The weight of the penalty.
        p: The exponent of the penalty.
        loss: ``"squared"``; ``"robust"``, which sets bad rows aside; or a
            ``dask_dkrr.observations.Loss`` of your own.
        target_transform: ``"log"`` fits the logarithm of a positive target, and ``None`` the target
            itself. Predictions are means in the target's units either way.
        error_bars: ``"local"`` ones follow the size of the misses from place to place;
            ``"uniform"`` ones take the signal and the noise to be the same everywhere.
        partitions: The number of random partitions, or ``"chunks"`` for the input's own chunks.
        n_basis: The number of shared landmarks.
        fit_intercept: Whether to subtract the target's mean first.
        clip: ``M`` or ``(low, high)``: the range onto which predictions are projected.
        sphere: The names of longitude and latitude in degrees, or ``None`` for plain numbers.
            ``"auto"`` finds them by CF attributes, or else by their usual names and ranges.
        period: ``{"angle": 360}`` wraps a number; ``{"time": "1 year"}`` gives a date a cycle
            and keeps its trend, and a list gives it several. ``"auto"`` tries days and years on
            dates, and ``None`` nothing.
        trend: The features with a linear effect that carries on beyond the data, or ``None``.
        fixed_map: A :class:`FixedMap`, for a pattern that stays the same over time; or ``None``.
        refine: Further steps for ``"cells"``, or ``None``: with ``"local grain"`` each cell has
            widths and a grain of its own, and with ``"far rows"`` it sees across gaps.
        gaps: ``"fill"`` uses and predicts rows with gaps in their features, and ``"drop"`` leaves
            them out. ``"auto"`` fills, unless ``kernel``, ``sigma``, ``lam``, ``p``,
            ``partitions`` or ``unlabeled`` is given.
        per_target: Settings by the name of a target, as ``settings_`` gives them.
        validation: The held-out error that tuning minimises: that of ``"random"`` rows, of
            ``"blocks"`` (regions), or ``"both"``, which a list of the two also means.
        workdir: A folder or URL that all workers see, for scratch, checkpoints and large models.
            With one, running an interrupted fit again continues it.
        memory: The working memory of each worker, such as ``"2GB"``.
        device: ``"cuda"`` does the heavy arithmetic of fitting and predicting on each worker's
            NVIDIA GPU. It is no part of the model, so it may be changed after the fit.
        random_state: The seed of all random choices. From a ``RandomState``, each fit draws one.

    Attributes:
        method_: The method used.
        settings_: The settings with which ``DKRR(**settings_)`` repeats the fit without tuning.
        kernel_: The kernel used; of a sum that tuning found, the leading term's.
        sigma_: Its widths, in a form that ``sigma`` takes.
        lam_: The ``lam`` used.
        noise_: The standard deviation of the noise, in the target's units.
        n_samples_: The number of rows used.
        report_: What was used, dropped and chosen, and what it took.
    """

    def __init__(
        self,
        method: str = "auto",
        *,
        kernel: str | Kernel | Callable[..., Any] = "auto",
        sigma: Any = "auto",
        lam: float | str = "auto",
        p: float = 2.0,
        loss: str | Loss = "auto",
        target_transform: str | None = "auto",
        error_bars: str = "auto",
        partitions: int | str = "auto",
        n_basis: int | str = "auto",
        fit_intercept: bool = True,
        clip: float | tuple[float, float] | None = None,
        sphere: tuple[str | int, str | int] | str | None = "auto",
        period: Mapping[Any, Any] | str | None = "auto",
        trend: Sequence[str | int] | str | None = "auto",
        fixed_map: FixedMap | str | None = "auto",
        refine: Sequence[str] | str | None = "auto",
        gaps: str = "auto",
        per_target: Mapping[str, Mapping[str, Any]] | None = None,
        validation: str = "auto",
        workdir: PathLike | None = None,
        memory: int | str = "auto",
        device: str = "cpu",
        random_state: int | np.random.RandomState = 0,
    ) -> None:
        self.method = method
        self.kernel = kernel
        self.sigma = sigma
        self.lam = lam
        self.p = p
        self.loss = loss
        self.target_transform = target_transform
        self.error_bars = error_bars
        self.partitions = partitions
        self.n_basis = n_basis
        self.fit_intercept = fit_intercept
        self.clip = clip
        self.sphere = sphere
        self.period = period
        self.trend = trend
        self.fixed_map = fixed_map
        self.refine = refine
        self.gaps = gaps
        self.per_target = per_target
        self.validation = validation
        self.workdir = workdir
        self.memory = memory
        self.device = device
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        unlabeled: Any = None,
        groups: Any = None,
        errors: Any = None,
    ) -> Self:
        """Fit, on the current Dask scheduler. Rows with NaN are left out, for each target apart.

        Args:
            X: Features: NumPy, Dask or Zarr arrays, pandas or Dask frames, or xarray objects.
            y: One target or several.
            sample_weight: A weight for each row; only their ratios matter.
            unlabeled: More rows of features, without targets, for the semi-supervised estimator.
            groups: A label for each row, such as its track or station. Tuning holds out whole
                groups, and so minimises the error on new ones. A group that disagrees with those
                around it is set aside.
            errors: Each row's known standard error, in the target's units, in place of weights.
                Any further noise is estimated.
        """
        with running_on(self.device):
            request, table, features, extra = self._problem(
                X, y, sample_weight, unlabeled, errors, True
            )
            labels = None if groups is None else open_labels(X, y, groups)
            fitted = fitting.fit(request, table, Targets.of(table, y), features, extra, labels)
        return self._adopt(fitted, request.design.seed)

    def plan(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        unlabeled: Any = None,
        groups: Any = None,
        errors: Any = None,
    ) -> planning.Plan:
        """What :meth:`fit` would take with each eligible method, from metadata alone."""
        with safe_after_fork():
            return planning.plan(*self._problem(X, y, sample_weight, unlabeled, errors, read=False))

    def predict(
        self,
        X: Any,
        return_std: bool = False,
        where: Any = None,
        max_distance: Any = None,
        noise: bool = True,
    ) -> Any:
        """Predict, as the same kind of array as ``X``; lazily if it is lazy or a grid.

        Args:
            X: Features, matched by name if they have names.
            return_std: Whether to return a pair, with the standard deviation of a new observation
                of average weight.
            where: A mask. Rows outside it, like rows with a NaN feature, predict NaN at no cost.
            max_distance: Rows farther than this from the data predict NaN too. It is in km on
                the sphere, and otherwise in the numeric features' own units.
            noise: If false, the standard deviation is that of the surface itself.
        """
        with running_on(self.device):
            return self._result.predictor.predict(
                X, return_std, where, max_distance, self.workdir, noise
            )

    def predict_quantiles(self, X: Any, q: Any, where: Any = None, max_distance: Any = None) -> Any:
        """Quantiles of a new observation, along a last axis ``quantile``.

        They follow the skew and the tails of the fit's misses. The other arguments are those of
        :meth:`predict`.
        """
        with running_on(self.device):
            return self._result.predictor.quantiles(X, q, where, max_distance)

    def sample(
        self, X: Any, n: int, random_state: int = 0, where: Any = None, max_distance: Any = None
    ) -> Any:
        """``n`` joint draws of the surface, along a last axis ``sample``.

        A draw is one function: it has the same value at a place in any call with the same seed.
        """
        if not (
            isinstance(n, Integral) and isinstance(random_state, Integral) and n > 0 <= random_state
        ):
            raise ValueError(
                "Give a positive integer for n, and an integer from 0 up for random_state."
            )
        with running_on(self.device):
            return self._result.predictor.sample(
                X, Draws(int(n), int(random_state)), where, max_distance
            )

    def integrate(self, X: Any, weights: Any, where: Any = None) -> tuple[Any, Any]:
        """``Σ weights · f(X)`` and its standard deviation, streamed.

        Rows outside ``where``, or with NaN in a position or a weight, are left out.
        """
        with running_on(self.device):
            return self._result.predictor.integrate(X, weights, where)

    def outliers(self, X: Any, y: Any, where: Any = None) -> Any:
        """Booleans like ``y``: whether each value is implausible. Lazy if ``X`` and ``y`` are.

        A row of the fit is judged with itself left out.
        """
        with running_on(self.device):
            return self._result.predictor.outliers(X, y, where)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination R², streamed, and averaged over the targets."""
        with running_on(self.device):
            return self._result.predictor.score(X, y, sample_weight)

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the model as a Zarr group. Only a model is ever replaced, and only if asked."""
        fitted, params = self._result, self._settings() | _NOT_STORED
        if isinstance(self.random_state, np.random.RandomState):
            params["random_state"] = self._seed
        if isinstance(self.loss, Loss):  # predictions need none, and a refit will ask for it
            params["loss"] = type(self.loss).__name__
        saved: dict[str, Any] = {"params": params, "fitted": fitted}
        if callable(fitted.kernel):
            row = np.zeros((1, len(fitted.predictor.features.coordinate_names)))
            saved["mark"] = KernelMark.of(fitted.kernel, fitted.predictor, lambda p: p.values(row))
        save_model(path, saved, overwrite)

    def plot(self) -> Any:
        """A matplotlib figure of the held-out fit, the residuals and each feature's relevance."""
        from .diagnostics.plot import plot_fit  # matplotlib is optional

        return plot_fit(self._result)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the whole model. Our own tasks carry its predictor, and so only paths."""
        state: Any = super().__getstate__()
        return state | {"_fitted": self_contained(self._fitted)} if "_fitted" in state else state

    def _settings(self) -> dict[str, Any]:
        given = {name: getattr(self, name) for name in inspect.signature(DKRR).parameters}
        return given | {name: plain_durations(given[name]) for name in ("sigma", "period")}

    def _repeating(self, fitted: Fitted, seed: int) -> dict[str, Any]:
        """The settings as they were given, with what tuning found in place of the rest."""
        given: dict[str, Any] = self._settings() | _NOT_STORED
        found = fitted.found
        if found is None:
            found = {name: getattr(fitted, name) for name in ("method", "kernel", "sigma", "lam")}
            each = fitted.report.get("per_target")
            found |= {"per_target": each} if each else {}
        elif own := given["per_target"]:
            tuned = found.get("per_target") or dict.fromkeys(fitted.predictor.targets.names, found)
            found = {"per_target": {name: {**own.get(name, {}), **tuned[name]} for name in tuned}}
        off = {name: None for name in STRUCTURE if str(given[name]) == "auto"}
        gaps = "fill" if fitted.predictor.features.fills_gaps else "drop"
        return given | off | found | {"gaps": gaps, "random_state": seed}

    def _problem(
        self, X: Any, y: Any, sample_weight: Any, unlabeled: Any, errors: Any, read: bool
    ) -> tuple[Request, Table, Features, Table | None]:
        request = Request.parse(self._settings(), unlabeled is not None, errors is not None)
        if errors is not None:
            sample_weight = _as_weights(errors, sample_weight)
        memory = request.design.memory if read and request.workdir is None else 0
        geometry = self.sphere, self.period, callable(self.kernel)
        fills = self.gaps == "fill" or (self.gaps == "auto" and request.is_free)
        reading = memory, read, fills, request.design.seed
        return request, *open_problem(X, y, sample_weight, unlabeled, geometry, *reading)

    def _adopt(self, fitted: Fitted, seed: int) -> Self:
        self._fitted, self._seed = fitted, seed
        self.method_, self.kernel_ = fitted.method, fitted.kernel
        self.sigma_, self.lam_ = fitted.sigma, fitted.lam
        self.noise_ = fitted.noise
        self.settings_ = self._repeating(fitted, seed)
        features = fitted.predictor.features
        self.n_samples_, self.report_ = fitted.n_samples, fitted.report | fitted.predictor.report()
        self.report_["passes"] += features.passes
        self.report_.setdefault("projection", None)  # which older models lack
        self.n_features_in_ = len(features.names)
        self.__dict__.pop("feature_names_in_", None)
        if features.named:
            self.feature_names_in_ = np.array(features.names, object)
        return self

    @property
    def _result(self) -> Fitted:
        if "_fitted" not in vars(self):
            raise NotFittedError("This DKRR is not fitted yet. Call fit, or use dask_dkrr.load.")
        return self._fitted

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        if "_fitted" not in vars(self):
            return super()._repr_mimebundle_(**options)
        return {"text/plain": repr(self), "text/html": views.model_html(self)}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.target_tags.multi_output = True
        return tags


def _as_weights(errors: Any, sample_weight: Any) -> Any:
    """Errors travel as weights do, until the fit turns them into those."""
    if sample_weight is not None:
        raise ValueError(
            "errors conflicts with sample_weight: each sets the rows' weights. Give one."
        )
    if isinstance(errors, zarr.Array):
        errors = da.from_zarr(errors)
    return (errors if hasattr(errors, "shape") else np.asarray(errors)).astype(float) + NO_ERROR


def load(path: PathLike, kernel: Callable[..., Any] | None = None) -> DKRR:
    """Open a saved model, after checking all of it. A callable ``kernel`` must be passed again."""
    saved = load_model(path, kernel)
    if kernel and (mark := saved.get("mark")):
        mark.check(kernel)
    params = saved["params"] | _NOT_STORED
    return DKRR(**params)._adopt(saved["fitted"], params["random_state"])
