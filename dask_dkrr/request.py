"""The user's settings, checked before any data is read."""

import itertools
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
from dask.utils import parse_bytes

from .kernels.base import Axes, Kernel
from .kernels.formulas import FORMULAS
from .kernels.named import CallableKernel, Named
from .kernels.radial import RadialKernel
from .linalg.backends import DEVICES
from .methods import METHODS
from .methods.interface import Design
from .observations import Loss
from .stages.maps import FixedMap
from .storage.fingerprints import fingerprint
from .storage.folders import PathLike

# Settings that only some methods take.
SPECIAL = (
    "p",
    "unlabeled",
    "partitions",
    "n_basis",
    "a kernel of your own",
    "a composite kernel",
    "refine",
)
STRUCTURE = ("trend", "period", "fixed_map", "refine", "target_transform")
PER_TARGET = (
    "method",
    "kernel",
    "sigma",
    "lam",
    "trend",
    "fixed_map",
    "refine",
    "loss",
    "target_transform",
    "error_bars",
    "partitions",
    "n_basis",
)


@dataclass(frozen=True)
class Request:
    """None stands for ``"auto"``; ``methods`` are those that the other settings allow."""

    methods: tuple[str, ...]
    kernel: str | Kernel | Callable[..., Any] | None
    sigma: Any
    lam: float | None
    design: Design
    fit_intercept: bool
    clip: tuple[float, float] | None
    validation: str | None
    workdir: PathLike | None
    loss: Loss | str | None = None
    trend: tuple[Any, ...] | None = None
    fixed_map: FixedMap | None = None
    open: frozenset[str] = frozenset()  # those of ``STRUCTURE`` that were left at "auto"
    is_papers: bool = False  # whether p, partitions or unlabeled rows ask for their estimator
    target_transform: str | None = None
    error_bars: str | None = None
    has_errors: bool = False  # whether the rows' weights are the inverses of known variances
    per_target: dict[str, "Request"] = field(default_factory=dict)

    @property
    def is_free(self) -> bool:
        """Whether tuning may go beyond the plain objective."""
        return (
            self.kernel is None and self.sigma is None and self.lam is None and not self.is_papers
        )

    @property
    def is_robust(self) -> bool:
        return self.loss == "robust" or (self.loss is None and self.is_free)

    @property
    def has_local_error_bars(self) -> bool:
        return self.error_bars == "local" or (self.error_bars is None and self.is_free)

    @property
    def inspects(self) -> bool:
        """Whether the fit must predict its rows without themselves."""
        needs = self.has_errors or self.target_transform == "log"
        return self.is_robust or self.has_local_error_bars or (needs and self.design.p == 2)

    def finds(self, setting: str) -> bool:
        return self.is_free and setting in self.open

    def for_targets(self, names: Sequence[str]) -> list["Request"]:
        """That of each target."""
        if unknown := [name for name in self.per_target if name not in names]:
            raise ValueError(f"per_target names {_listed(unknown)}, but y has {_listed(names)}.")
        return [self.per_target.get(name, self) for name in names]

    def completed(self, found: Mapping[str, Any]) -> "Request":
        """With the settings that tuning has found."""
        found = dict(found)
        design = replace(self.design, refine=tuple(found.pop("refine", self.design.refine) or ()))
        sizes = {name: found.pop(name) for name in ("n_basis", "partitions") if name in found}
        design = replace(design, **sizes)
        found["error_bars"] = "local" if self.has_local_error_bars else "uniform"
        return replace(self, methods=(found.pop("method"),), design=design, **found)

    @property
    def has_widths(self) -> bool:
        return self.sigma is not None or not isinstance(self.kernel, str | None)

    @property
    def is_complete(self) -> bool:
        """Whether nothing is left to tune."""
        given = self.has_widths and self.kernel is not None and self.lam is not None
        return given and len(self.methods) == 1

    @property
    def recipe(self) -> dict[str, Any]:
        return vars(replace(self, workdir=None))

    def given_kernel(self, axes: Axes) -> Kernel | None:
        """The kernel of the coordinates, if nothing about it is left to tune."""
        if isinstance(self.kernel, Kernel):
            return self.kernel.resolved(axes)
        if callable(self.kernel):
            return CallableKernel(self.kernel)
        if self.sigma is None:
            return None
        widths, warps = axes.metric(self.sigma)
        return RadialKernel(self.kernel, widths).warped(*warps) if self.kernel else None

    @classmethod
    def parse(
        cls, params: Mapping[str, Any], unlabeled: bool = False, errors: bool = False
    ) -> "Request":
        given = {name: None if _is_auto(value) else value for name, value in params.items()}

        def checked(name: str, valid: Callable[[Any], object], wanted: str) -> Any:
            if not valid(params[name]):
                raise ValueError(f"{name}={params[name]!r} is not valid. Give {wanted}.")
            return given[name]

        def optional(name: str, valid: Callable[[Any], object], wanted: str) -> Any:
            return checked(
                name, lambda value: _is_auto(value) or valid(value), f"{wanted}, or 'auto'"
            )

        kinds = "one from dask_dkrr.kernels, a callable (A, B) -> matrix"
        kernel = optional("kernel", _is_kernel, f"{_listed(FORMULAS)}, {kinds}")
        if not isinstance(kernel, str | None) and given["sigma"] is not None:
            kind = (
                "callable kernel, which sees the rows as given"
                if callable(kernel)
                else "kernel object"
            )
            raise ValueError(
                f"sigma conflicts with a {kind}. Put the width inside it, and leave sigma='auto'."
            )
        optional("gaps", lambda value: str(value) in ("fill", "drop"), "'fill', 'drop'")
        checked("device", lambda name: name in DEVICES, _listed(DEVICES))
        loss = optional("loss", _is_loss, "'squared', 'robust', a dask_dkrr.observations.Loss")
        partitions = optional("partitions", _is_partitions, "a positive integer, 'chunks'")
        n_basis = optional("n_basis", _is_count, "a positive integer")
        memory = optional("memory", _is_memory, "a size such as '2GB'")
        steps = [name for each in METHODS.values() for name in each.refinements]
        refine = optional("refine", partial(_is_some_of, steps), f"some of {_listed(steps)}, None")
        trend = optional("trend", _is_features, "a list of features, None")
        fixed_map = optional("fixed_map", _is_map, "a dask_dkrr.FixedMap, None")
        per_target = checked(
            "per_target", _is_per_target, f"a dict by target of dicts of {_listed(PER_TARGET)}"
        )
        design = Design(
            refine=_as_tuple(refine),
            p=float(checked("p", _is_positive, "a positive number")),
            partitions=int(partitions) if _is_count(partitions) else partitions,
            n_basis=n_basis and int(n_basis),
            memory=memory and parse_bytes(memory),
            seed=_seed(checked("random_state", _is_seed, "an integer from 0 up, or a RandomState")),
        )
        own = callable(kernel) or (isinstance(kernel, Kernel) and not kernel.fused)
        transform = optional("target_transform", lambda v: str(v) in ("log", "None"), "'log', None")
        error_bars = optional(
            "error_bars", lambda v: str(v) in ("local", "uniform"), "'local', 'uniform'"
        )
        if (loss == "robust" or error_bars == "local") and (
            (own and not isinstance(kernel, Named)) or design.p != 2
        ):
            raise ValueError(
                "loss='robust' and error_bars='local' predict each row from its neighbours, which "
                "takes p=2 and a named kernel, or a sum of those. Leave them at 'auto'."
            )
        composite = isinstance(kernel, Kernel) and not _is_one_term(kernel)
        used = design.p != 2, unlabeled, partitions, n_basis, own, composite, design.refine
        method = optional("method", lambda name: name in list(METHODS), _listed(METHODS))
        lam = optional("lam", _is_positive, "a positive number")
        # Targets with equal settings get one request, and so may share their fit.
        per_target, common = (
            per_target or {},
            {**params, "per_target": None, "random_state": design.seed},
        )
        distinct = {
            fingerprint(own): cls.parse(common | own, unlabeled, errors)
            for own in per_target.values()
        }
        return cls(
            _eligible(method, list(itertools.compress(SPECIAL, used))),
            kernel,
            given["sigma"],
            lam and float(lam),
            design,
            bool(checked("fit_intercept", lambda value: value in (True, False), "True or False")),
            _bounds(checked("clip", _is_clip, "a positive number M, or (low, high)")),
            _validation(optional("validation", _validation, "'random', 'blocks', 'both'")),
            checked("workdir", _is_folder, "a folder or URL") and params["workdir"],
            loss,
            _as_tuple(trend) or None,
            fixed_map,
            frozenset(name for name in STRUCTURE if _is_auto(params[name])),
            bool(design.p != 2 or partitions or unlabeled),
            transform,
            error_bars,
            errors,
            {str(name): distinct[fingerprint(own)] for name, own in per_target.items()},
        )


def _eligible(method: str | None, settings: list[str]) -> tuple[str, ...]:
    for setting in settings:
        owners = [name for name, each in METHODS.items() if setting in each.takes]
        if method is not None and method not in owners:
            raise ValueError(
                f"method={method!r} conflicts with {setting}, which belongs to "
                f"{_listed(owners)}. Leave one of the two out."
            )
    names = METHODS if method is None else [method]
    return tuple(name for name in names if set(settings) <= set(METHODS[name].takes))


def _listed(names: Any) -> str:
    return ", ".join(map(repr, names))


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _validation(value: Any) -> str | None:
    if isinstance(value, list | tuple) and sorted(map(str, value)) == ["blocks", "random"]:
        return "both"
    return value if isinstance(value, str) and value in ("random", "blocks", "both") else None


def _is_kernel(value: Any) -> bool:
    return callable(value) or isinstance(value, Kernel) or str(value) in FORMULAS


def _is_one_term(kernel: Kernel) -> bool:
    return isinstance(kernel, Named) and kernel.period is None


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return () if value is None else (value,) if isinstance(value, str | Integral) else tuple(value)


def _is_features(value: Any) -> bool:
    several = isinstance(value, Iterable) and not isinstance(value, Mapping)
    return value is None or several or (isinstance(value, Integral) and not isinstance(value, bool))


def _is_some_of(names: list[str], value: Any) -> bool:
    return _is_features(value) and all(each in names for each in _as_tuple(value))


def _is_map(value: Any) -> bool:
    return value is None or (isinstance(value, FixedMap) and len(value.sweeps) > 0)


def _is_per_target(value: Any) -> bool:
    each = value.values() if isinstance(value, Mapping) else [None] * (value is not None)
    return all(isinstance(own, Mapping) and set(own) <= set(PER_TARGET) for own in each)


def _is_loss(value: Any) -> bool:
    return isinstance(value, Loss) or str(value) in ("squared", "robust")


def _is_positive(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and _is_positive(value)


def _is_partitions(value: Any) -> bool:
    return _is_count(value) or (isinstance(value, str) and value == "chunks")


def _is_seed(value: Any) -> bool:
    return int(value) >= 0 if isinstance(value, Integral) else value is None or _draws(value)


def _draws(value: Any) -> bool:
    return isinstance(value, np.random.RandomState)


def _seed(value: Any) -> int:
    return int(value.randint(2**31 - 1) if _draws(value) else value or 0)


def _is_folder(value: Any) -> bool:
    return value is None or isinstance(value, str | os.PathLike)


def _is_memory(value: Any) -> bool:
    try:
        return parse_bytes(value) > 0
    except (ValueError, AttributeError):
        return False


def _is_clip(value: Any) -> bool:
    try:
        bounds = _bounds(value)
    except (ValueError, TypeError):
        return False
    return bounds is None or bounds[0] < bounds[1]


def _bounds(clip: Any) -> tuple[float, float] | None:
    if clip is None:
        return None
    low, high = (-float(clip), clip) if isinstance(clip, Real) else clip
    return -math.inf if low is None else float(low), math.inf if high is None else float(high)
