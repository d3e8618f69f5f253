"""The scikit-learn estimator: parameters and delegation."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from . import fitting, planning, views
from .data.dates import plain_durations
from .data.discovery import discover
from .data.inputs import open_table, refuse_leak
from .data.schema import Features, Targets
from .data.table import Table
from .data.tabular import Count
from .execution.devices import running_on
from .selection.request import Request
from .storage.folders import PathLike
from .storage.models import load_model, save_model


class DKRR(RegressorMixin, BaseEstimator):
    """Kernel ridge regression on data of any size.

    Minimises ``(1/W) Σ w (f(x) - y)² + lam ‖f‖ᵖ`` with ``W = Σ w``. What is left at ``"auto"`` is
    chosen from the data; what is given is obeyed.

    Args:
        method: ``"average"``, the weighted mean of exact fits on random partitions;
            ``"nystrom"``, the best fit on shared landmarks; ``"cells"``, blended local exact fits;
            or ``"fourier"``, a Fourier series, for up to three features.
        kernel: With ``r = ‖(x - u) / sigma‖``, ``"gaussian"`` is ``exp(-r²)``; ``"matern12"``,
            ``"matern32"`` and ``"matern52"`` are as in scikit-learn. Or any Mercer kernel, as a
            callable ``(A, B) -> matrix`` on the rows as given.
        sigma: The width in the features' own units: a number, one per feature, or a dict by name.
            It is in km on the sphere, and a duration such as ``"10 days"`` for dates.
        lam: The weight of the penalty.
        p: The exponent of the penalty.
        partitions: The number of random partitions, or ``"chunks"`` for the input's own chunks.
        n_basis: The number of shared landmarks.
        fit_intercept: Whether to subtract the target's mean first.
        clip: ``M`` or ``(low, high)``: the range onto which predictions are projected.
        sphere: The names of longitude and latitude in degrees, or ``None`` for plain numbers.
            ``"auto"`` finds them by CF attributes, or else by their usual names and ranges.
        period: ``{"angle": 360}`` wraps a number; ``{"time": "1 year"}`` gives a date a cycle
            and keeps its trend.
        validation: The held-out error that tuning minimises: that of ``"random"`` rows, of
            ``"blocks"`` (regions), or ``"both"``.
        workdir: A folder or URL that all workers see, for scratch, checkpoints and large models.
            With one, running an interrupted fit again continues it.
        memory: The working memory of each worker, such as ``"2GB"``.
        device: ``"cuda"`` does the heavy arithmetic of fitting and predicting on each worker's
            NVIDIA GPU. It is no part of the model, so it may be changed after the fit.
        random_state: The seed of all random choices.

    Attributes:
        method_: The method used.
        kernel_: The kernel used.
        sigma_: The widths used, in a form that ``sigma`` takes.
        lam_: The ``lam`` used.
        noise_: The standard deviation of the noise, in the target's units.
        n_samples_: The number of rows used.
        report_: What was used, dropped and chosen, and what it took.
    """

    def __init__(
        self,
        method: str = "auto",
        *,
        kernel: str | Callable[..., Any] = "auto",
        sigma: Any = "auto",
        lam: float | str = "auto",
        p: float = 2.0,
        partitions: int | str = "auto",
        n_basis: int | str = "auto",
        fit_intercept: bool = True,
        clip: float | tuple[float, float] | None = None,
        sphere: tuple[str | int, str | int] | str | None = "auto",
        period: Mapping[Any, Any] | None = None,
        validation: str = "auto",
        workdir: PathLike | None = None,
        memory: int | str = "auto",
        device: str = "cpu",
        random_state: int = 0,
    ) -> None:
        self.method = method
        self.kernel = kernel
        self.sigma = sigma
        self.lam = lam
        self.p = p
        self.partitions = partitions
        self.n_basis = n_basis
        self.fit_intercept = fit_intercept
        self.clip = clip
        self.sphere = sphere
        self.period = period
        self.validation = validation
        self.workdir = workdir
        self.memory = memory
        self.device = device
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, unlabeled: Any = None) -> Self:
        """Fit, on the current Dask scheduler. Rows with NaN are left out, for each target apart.

        Args:
            X: Features: NumPy, Dask or Zarr arrays, pandas or Dask frames, or xarray objects.
            y: One target or several.
            sample_weight: A weight for each row; only their ratios matter.
            unlabeled: More rows of features, without targets, for the semi-supervised estimator.
        """
        with running_on(self.device):
            request, table, features, extra = self._problem(X, y, sample_weight, unlabeled, True)
            return self._adopt(fitting.fit(request, table, Targets.of(table, y), features, extra))

    def plan(
        self, X: Any, y: Any, sample_weight: Any = None, unlabeled: Any = None
    ) -> planning.Plan:
        """What :meth:`fit` would take with each eligible method, from metadata alone."""
        return planning.plan(*self._problem(X, y, sample_weight, unlabeled, read=False))

    def predict(
        self, X: Any, return_std: bool = False, where: Any = None, max_distance: Any = None
    ) -> Any:
        """Predict, as the same kind of array as ``X``; lazily if it is lazy or a grid.

        Args:
            X: Features, matched by name if they have names.
            return_std: Whether to return a pair, with the standard deviation of a new observation.
            where: A mask. Rows outside it, like rows with a NaN feature, predict NaN at no cost.
            max_distance: Rows farther than this from the data predict NaN too. It is in km on
                the sphere, and otherwise in the numeric features' own units.
        """
        with running_on(self.device):
            return self._result.predictor.predict(X, return_std, where, max_distance, self.workdir)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination R², streamed, and averaged over the targets."""
        with running_on(self.device):
            return self._result.predictor.score(X, y, sample_weight)

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the model as a Zarr group. Only a model is ever replaced, and only if asked."""
        # Where the fit ran is no part of the model, and a URL may hold credentials.
        params = self._settings() | {"workdir": None, "device": "cpu"}
        save_model(path, {"params": params, "fitted": self._result}, overwrite)

    def plot(self) -> Any:
        """A matplotlib figure of the held-out fit, the residuals and each feature's relevance."""
        from .plot import plot_fit  # matplotlib is optional

        return plot_fit(self._result)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        if "_fitted" not in vars(self):
            return super()._repr_mimebundle_(**options)
        return {"text/plain": repr(self), "text/html": views.model_html(self)}

    def _settings(self) -> dict[str, Any]:
        plain = {name: plain_durations(getattr(self, name)) for name in ("sigma", "period")}
        return self.get_params(deep=False) | plain

    def _problem(
        self, X: Any, y: Any, sample_weight: Any, unlabeled: Any, read: bool
    ) -> tuple[Request, Table, Features, Table | None]:
        request = Request.parse(self._settings(), unlabeled is not None)
        if y is None:
            raise ValueError("DKRR requires y to be passed, but the target y is None.")
        count: Count = "chunks" if read else "total"
        table, _ = open_table(X, y, sample_weight, count=count)
        refuse_leak(X, y)
        features = discover(table, self.sphere, self.period, callable(self.kernel), read)
        table = features.sized(table.only(features.names))
        extra = (
            None if unlabeled is None else open_table(unlabeled, features=features, count=count)[0]
        )
        return request, table, features, extra if extra and extra.size else None

    def _adopt(self, fitted: fitting.Fitted) -> Self:
        self._fitted = fitted
        self.method_, self.kernel_ = fitted.method, fitted.kernel
        self.sigma_, self.lam_ = fitted.sigma, fitted.lam
        self.noise_ = fitted.noise
        features = fitted.predictor.features
        self.n_samples_, self.report_ = fitted.n_samples, fitted.report | fitted.predictor.report()
        self.report_["passes"] += features.passes
        self.n_features_in_ = len(features.names)
        self.__dict__.pop("feature_names_in_", None)
        if features.named:
            self.feature_names_in_ = np.array(features.names, object)
        return self

    @property
    def _result(self) -> fitting.Fitted:
        if "_fitted" not in vars(self):
            raise NotFittedError("This DKRR is not fitted yet. Call fit, or use dask_dkrr.load.")
        return self._fitted

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.multi_output = True
        return tags


def load(path: PathLike, kernel: Callable[..., Any] | None = None) -> DKRR:
    """Open a saved model, after checking all of it. A callable ``kernel`` must be passed again."""
    saved = load_model(path, kernel)
    return DKRR(**saved["params"])._adopt(saved["fitted"])
