"""Falkon as a contestant, where it is importable."""

import importlib.util
import time
from functools import partial

import numpy as np

from benchmarks.harness import verdict

AVAILABLE = importlib.util.find_spec("falkon") is not None
SHORT_SECONDS = 8
NU = {"matern12": 0.5, "matern32": 1.5, "matern52": 2.5}


def falkon_path(problem, model, landmarks, dtype, iterations, store_kernel, least_lam):
    """The seconds taken and the standardised test error after each of Falkon's iterations.

    It gets the kernel, widths and lam of ``model``. Measuring the error is not counted as time.
    """
    import falkon
    import torch

    kernel, sigma, lam = model.kernel_, model.sigma_, max(model.lam_, least_lam)
    X, y, queries, truth = problem
    origin, mean, spread = X.mean(axis=0), y.mean(), y.std()
    rows, queries = (torch.from_numpy(((A - origin) / sigma).astype(dtype)) for A in (X, queries))
    targets = torch.from_numpy(((y - mean) / spread).astype(dtype))[:, None]
    options = falkon.FalkonOptions(
        use_cpu=True, keops_active="no", store_kernel_d_threshold=0 if store_kernel else 10**6
    )
    if kernel == "gaussian":
        function = falkon.kernels.GaussianKernel(np.sqrt(0.5), opt=options)
    else:
        function = falkon.kernels.MaternKernel(1.0, NU[kernel], opt=options)
    path, paused = [], 0.0

    class Observed(falkon.Falkon):
        def _get_callback_fn(self, X, Y, Xts, Yts, ny_points, precond):
            def observe(it, beta, train_time):
                nonlocal paused
                now = time.perf_counter()
                guess = function.mmv(queries, ny_points, precond.apply(beta)).numpy()[:, 0]
                error = np.sqrt(np.mean((mean + spread * guess - truth) ** 2)) / spread
                path.append((now - start - paused, float(error)))
                paused += time.perf_counter() - now

            return observe

    centres = "uniform"
    if not isinstance(landmarks, int):
        given = torch.from_numpy(((landmarks - origin) / sigma).astype(dtype))
        centres, landmarks = falkon.center_selection.FixedSelector(given), len(given)
    model = Observed(
        function,
        lam,
        landmarks,
        centres,
        maxiter=iterations,
        seed=0,
        options=options,
        error_fn=lambda *_: 0.0,
        error_every=1,
    )
    start = time.perf_counter()
    model.fit(rows, targets)
    return path


def fit_on_gpu(sigma, lam, landmarks, dtype, keops, X, y, judge):
    """Fit tensors that are on the GPU, and call ``judge(predict)`` after each iteration."""
    import falkon

    options = falkon.FalkonOptions(keops_active=keops, cg_tolerance=0, no_single_kernel=False)
    kernel = falkon.kernels.GaussianKernel(sigma / np.sqrt(2), opt=options)
    origin, mean = X.mean(0), y.mean()

    class Observed(falkon.InCoreFalkon):
        def _get_callback_fn(self, X, Y, Xts, Yts, ny_points, precond):
            def predict(beta, queries):
                rows = (queries - origin).to(dtype)
                return mean + kernel.mmv(rows, ny_points, precond.apply(beta))[:, 0]

            return lambda it, beta, train_time: judge(partial(predict, beta))

    watched = {"error_fn": lambda *_: 0.0, "error_every": 1}
    model = Observed(kernel, lam, landmarks, maxiter=1000, seed=0, options=options, **watched)
    model.fit((X - origin).to(dtype), (y - mean).to(dtype)[:, None])


def fastest(run):
    """A short fit gets three tries, as ours does: the first one also faults its memory in."""
    path = run()
    if path[-1][0] > SHORT_SECONDS:
        return path
    return min(path, run(), run(), key=lambda each: each[-1][0])


def race(label, problem, model, landmarks, iterations, storing=(True, False), least_lam=0):
    """Run Falkon with each of its settings, and print when each came within 0.5% of its best.

    ``landmarks`` is a number to draw, or the rows to use. Returns its path by setting.
    Storing K is not its default at these sizes, and needs N x M numbers in memory.
    """
    paths = {}
    for dtype in ("float32", "float64"):
        needed = iterations
        for stored in storing:
            setting = f"{dtype}, K {'stored' if stored else 'recomputed'}"
            run = partial(falkon_path, problem, model, landmarks, dtype, needed, stored, least_lam)
            try:
                paths[setting] = path = fastest(run)
            except RuntimeError as error:
                print(f"{label}, Falkon ({setting}) failed: {str(error)[:80]}")
                break
            best = np.nanmin([error for _, error in path])
            needed = 1 + [seconds for seconds, _ in path].index(reached(path, best))
            print(f"{label}, Falkon ({setting}): {reached(path, best):.2f} s to {best:.4f}")
    return paths


def reached(path, error):
    """The seconds until a path came within 0.5% of ``error``; infinity if it never did."""
    return next((seconds for seconds, value in path if value <= 1.005 * error), np.inf)


def compare(label, paths, seconds, error, **targets):
    """Falkon's time to its own best error, with K stored or not, over our time to ours.

    ``targets`` are the least speed-ups, for K ``stored`` or ``recomputed``.
    """
    best = min(np.nanmin([value for _, value in path]) for path in paths.values())
    verdict(f"{label}: our error over Falkon's best", error / best, at_most=1.005)
    for mode in sorted({setting.split()[-1] for setting in paths}):
        times = [reached(path, best) for setting, path in paths.items() if mode in setting]
        title, ratio = f"{label}: speed-up over Falkon, K {mode}", min(times) / seconds
        if mode in targets:
            verdict(title, ratio, at_least=targets[mode])
        else:
            print(f"{title}: {ratio:.4g}")
