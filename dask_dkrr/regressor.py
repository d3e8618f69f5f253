"""A model's parameters and calls, which it delegates.

The command line uses them without scikit-learn, whose import would be a quarter of its start.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar

import numpy as np

from . import fitting, planning
from .execution.devices import running_on
from .execution.schedulers import safe_after_fork
from .features.schema import Features, Targets
from .inputs.discovery import discover
from .inputs.opening import open_table, refuse_leak
from .inputs.tabular import Count
from .kernels import Kernel
from .observations import Loss
from .request import Request
from .storage.folders import PathLike
from .storage.saved.kernel_marks import KernelMark
from .storage.saved.models import load_model, save_model
from .storage.saved.pickling import self_contained
from .tables.dates import plain_durations
from .tables.table import Table

Kind = TypeVar("Kind", bound="Regressor")

# Where the fit ran is no part of the model, and a URL may hold credentials.
_NOT_STORED = {"workdir": None, "device": "cpu"}


class Regressor:
    """See ``DKRR``, which is this with scikit-learn's protocol."""

    def __init__(
        self,
        method: str = "auto",
        *,
        kernel: str | Kernel | Callable[..., Any] = "auto",
        sigma: Any = "auto",
        lam: float | str = "auto",
        p: float = 2.0,
        loss: str | Loss = "auto",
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
        random_state: int | np.random.RandomState = 0,
    ) -> None:
        self.method = method
        self.kernel = kernel
        self.sigma = sigma
        self.lam = lam
        self.p = p
        self.loss = loss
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
            fitted = fitting.fit(request, table, Targets.of(table, y), features, extra)
        return self._adopt(fitted, request.design.seed)

    def plan(
        self, X: Any, y: Any, sample_weight: Any = None, unlabeled: Any = None
    ) -> planning.Plan:
        """What :meth:`fit` would take with each eligible method, from metadata alone."""
        with safe_after_fork():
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
        given = {name: getattr(self, name) for name in inspect.signature(Regressor).parameters}
        return given | {name: plain_durations(given[name]) for name in ("sigma", "period")}

    def _problem(
        self, X: Any, y: Any, sample_weight: Any, unlabeled: Any, read: bool
    ) -> tuple[Request, Table, Features, Table | None]:
        request = Request.parse(self._settings(), unlabeled is not None)
        if y is None:
            raise ValueError("DKRR requires y to be passed, but the target y is None.")
        count: Count = "chunks" if read else "total"
        memory = request.design.memory if read and request.workdir is None else 0
        table, _ = open_table(X, y, sample_weight, count=count, memory=memory)
        refuse_leak(X, y)
        features = discover(table, self.sphere, self.period, callable(self.kernel), read)
        table = features.sized(table.only(features.names))
        extra = (
            None if unlabeled is None else open_table(unlabeled, features=features, count=count)[0]
        )
        return request, table, features, extra if extra and extra.size else None

    def _adopt(self, fitted: fitting.Fitted, seed: int) -> Self:
        self._fitted, self._seed = fitted, seed
        self.method_, self.kernel_ = fitted.method, fitted.kernel
        self.sigma_, self.lam_ = fitted.sigma, fitted.lam
        self.noise_ = fitted.noise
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
    def _result(self) -> fitting.Fitted:
        return self._fitted


def restore(kind: type[Kind], path: PathLike, kernel: Callable[..., Any] | None = None) -> Kind:
    """The saved model, as an instance of ``kind``."""
    saved = load_model(path, kernel)
    if kernel and (mark := saved.get("mark")):
        mark.check(kernel)
    params = saved["params"] | _NOT_STORED
    return kind(**params)._adopt(saved["fitted"], params["random_state"])
