"""Reproduce the claims of Hu and Zhou (2021) and Wang and Nie (2014), and draw the figures.

Points are means over seeds, with 95% bootstrap intervals. docs/theory.md reads the results.
"""

import argparse
import functools
import itertools
import warnings
from dataclasses import dataclass
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.ticker import NullFormatter

from dask_dkrr import DKRR, SmallPartitionsWarning, theory

NOISE = 0.3
QUERIES = 1000


@dataclass(frozen=True)
class Target:
    """A cosine series on the unit cube with unit variance, of Sobolev smoothness ``alpha``."""

    alpha: float
    dim: int

    def __call__(self, X):
        k = np.arange(128 // self.dim**2)
        frequency = np.sqrt(sum(np.ix_(*[k**2] * self.dim)))
        signs = np.random.default_rng(0).choice([-1, 1], frequency.shape)
        series = signs * (1 + (frequency / 2) ** 2) ** (-(self.alpha + self.dim / 2) / 2)
        series /= np.linalg.norm(series)
        waves = np.cos(np.pi * X.T[..., None] * k) * np.where(k, np.sqrt(2), 1)
        operands = itertools.chain(*((wave, [0, axis + 1]) for axis, wave in enumerate(waves)))
        return np.einsum(series, range(1, self.dim + 1), *operands, [0], optimize=True)

    def schedule(self, rows, **more):
        return theory.schedule(rows, self.dim, self.alpha, **more)


LINE, SQUARE = Target(2, 1), Target(3, 2)


@functools.cache
def trial(seed, target, rows, unlabeled=0, **settings):
    """The mean squared error of one fit. Settings that are not given follow the schedule."""
    rng, plan = np.random.default_rng([seed, rows]), target.schedule(rows)
    X, queries = rng.random((rows, target.dim)), rng.random((QUERIES, target.dim))
    y = target(X) + rng.normal(0, NOISE, rows)
    settings = {"sigma": plan.sigma, "lam": plan.lam, "partitions": plan.max_partitions} | settings
    model = DKRR("average", kernel="gaussian", fit_intercept=False, random_state=seed, **settings)
    model.fit(X, y, unlabeled=rng.random((unlabeled, target.dim)) if unlabeled else None)
    return np.mean((model.predict(queries) - target(queries)) ** 2)


def curve(ax, seeds, label, xs, error, **style):
    """Draw and print ``error(seed, x)`` against x, and return its means."""
    errors = np.array([[error(seed, x) for x in xs] for seed in seeds])
    mean = errors.mean(axis=0)
    resampled = np.random.default_rng(0).choice(errors, (2000, len(seeds))).mean(axis=1)
    bar = abs(np.quantile(resampled, [0.025, 0.975], axis=0) - mean)
    ax.errorbar(xs, mean, bar, label=label, marker="o", markersize=4, capsize=2, **style)
    print(f"  {label}:", ", ".join(f"{x:g} → {m:.2g}" for x, m in zip(xs, mean, strict=True)))
    return mean


def slope(xs, ys):
    return np.polyfit(np.log(xs), np.log(ys), 1)[0]


def rates(ax, seeds, rows):
    sizes = rows * 2 ** np.arange(7) // 16
    for target, colour in ((LINE, "C0"), (SQUARE, "C1")):
        label = f"α = {target.alpha}, d = {target.dim}"
        mean = curve(ax, seeds, label, sizes, lambda s, n, t=target: trial(s, t, n), color=colour)
        rate = target.schedule(rows).rate
        guide = sizes**-rate * np.exp(np.mean(np.log(mean * sizes**rate)))
        legend = f"theory: slope {-rate:.2f} (measured {slope(sizes, mean):.2f})"
        ax.plot(sizes, guide, "--", color=colour, label=legend)
        print(f"  {legend}")
    ax.set(title="The rate, at the most partitions that Theorem 1 allows", xlabel="rows N")


def widths(ax, seeds, rows):
    sizes = rows * 2 ** np.arange(7) // 16
    flexible = curve(ax, seeds, "σ shrinks with N", sizes, lambda s, n: trial(s, LINE, n))
    for sigma in (LINE.schedule(sizes[0]).sigma, 0.5):
        label = f"σ fixed at {sigma:.2f}"
        fixed = curve(ax, seeds, label, sizes, lambda s, n, w=sigma: trial(s, LINE, n, sigma=w))
        print(
            f"  slope {slope(sizes, fixed):.2f}; ends {fixed[-1] / flexible[-1]:.1f} times higher"
        )
    ax.set(title="A fixed width falls behind (α = 2, d = 1)", xlabel="rows N")


def partitions(ax, seeds, rows):
    counts, plan = [2**k for k in range(rows.bit_length() - 2)], LINE.schedule(rows)
    curve(ax, seeds, "average", counts, lambda s, m: trial(s, LINE, rows, partitions=m))
    X = np.random.default_rng(0).random((1000, 1))
    found = theory.capacity(X, sigma=plan.sigma, lam=plan.lam)
    print(f"  {found}")
    marks = {
        "Theorem 1's limit": plan.max_partitions,
        r"Theorem 2's $N / (m \mathcal{S} \mathcal{N})$ falls to 1": found.margin(rows, 1),
        "DKRR starts to warn": rows / (3 * found.effective_dimension),
    }
    for (label, m), dashes in zip(marks.items(), ("--", "-.", ":"), strict=True):
        ax.axvline(m, color="0.3", linestyle=dashes, label=f"{label} (m = {m:.0f})")
    ax.set(title=f"Partitions are free, up to a point (N = {rows:,})", xlabel="partitions m")


def unlabelled(ax, seeds, rows):
    counts = [rows // size for size in (128, 64, 32, 16, 8, 4)]
    for ratio in (0, 7, 63):
        curve(
            ax,
            seeds,
            f"{ratio or 'no'} unlabelled rows per label",
            [m for m in counts if rows * (1 + ratio) / m <= 1024],  # larger partitions take long
            lambda s, m, ratio=ratio: trial(s, LINE, rows, ratio * rows, partitions=m),
        )
    ax.set(title=f"Unlabelled rows help only tiny partitions (N = {rows:,})", xlabel="partitions m")


def exponents(ax, seeds, rows):
    rows, lams = rows // 16, np.logspace(-6, 0, 13)
    settings = {"sigma": 0.05, "partitions": 1, "clip": 4}  # narrow enough to overfit
    for p in (0.5, 1, 2, 3):
        curve(
            ax,
            seeds,
            f"p = {p}",
            lams,
            lambda s, lam, p=p: trial(s, LINE, rows, lam=lam, p=p, **settings),
        )
    ax.set(title=f"The exponent moves the best λ, not the best error (N = {rows:,})", xlabel="λ")


def main(out, quick):
    warnings.simplefilter("ignore", SmallPartitionsWarning)
    out.mkdir(parents=True, exist_ok=True)
    seeds, rows = (range(2), 256) if quick else (range(8), 4096)
    for experiment in (rates, widths, partitions, unlabelled, exponents):
        path = out / f"{experiment.__name__}.png"
        print(path, flush=True)
        figure, ax = plt.subplots(figsize=(6.4, 3.8), layout="constrained")
        experiment(ax, seeds, rows)
        ax.set(xscale="log", yscale="log", ylabel="mean squared error")
        ax.xaxis.set_minor_formatter(NullFormatter())
        ax.legend(framealpha=1, edgecolor="none")
        figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default="output", help="folder for the figures")
    parser.add_argument("--quick", action="store_true", help="few rows and seeds, as a check")
    main(**vars(parser.parse_args()))
