"""The scikit-learn estimator."""

from collections.abc import Callable
from typing import Any

from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from . import fitting
from .diagnostics import views
from .regressor import Regressor, restore
from .storage.folders import PathLike


class DKRR(Regressor, RegressorMixin, BaseEstimator):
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
        loss: ``"squared"``, or a ``dask_dkrr.observations.Loss`` of your own.
        partitions: The number of random partitions, or ``"chunks"`` for the input's own chunks.
        n_basis: The number of shared landmarks.
        fit_intercept: Whether to subtract the target's mean first.
        clip: ``M`` or ``(low, high)``: the range onto which predictions are projected.
        sphere: The names of longitude and latitude in degrees, or ``None`` for plain numbers.
            ``"auto"`` finds them by CF attributes, or else by their usual names and ranges.
        period: ``{"angle": 360}`` wraps a number; ``{"time": "1 year"}`` gives a date a cycle
            and keeps its trend.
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
        kernel_: The kernel used.
        sigma_: The widths used, in a form that ``sigma`` takes.
        lam_: The ``lam`` used.
        noise_: The standard deviation of the noise, in the target's units.
        n_samples_: The number of rows used.
        report_: What was used, dropped and chosen, and what it took.
    """

    @property
    def _result(self) -> fitting.Fitted:
        if "_fitted" not in vars(self):
            raise NotFittedError("This DKRR is not fitted yet. Call fit, or use dask_dkrr.load.")
        return self._fitted

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        if "_fitted" not in vars(self):
            return super()._repr_mimebundle_(**options)
        return {"text/plain": repr(self), "text/html": views.model_html(self)}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.multi_output = True
        return tags


def load(path: PathLike, kernel: Callable[..., Any] | None = None) -> DKRR:
    """Open a saved model, after checking all of it. A callable ``kernel`` must be passed again."""
    return restore(DKRR, path, kernel)
