"""The formulas in dense NumPy, sharing no code with the package."""

import numpy as np

KERNELS = ("gaussian", "matern12", "matern32", "matern52")


def kernel_matrix(A, B, kernel, sigma):
    if callable(kernel):
        return kernel(A, B)
    A, B = np.asarray(A, float), np.asarray(B, float)
    widths = np.broadcast_to(sigma, A.shape[1])
    r = np.sqrt(sum(((A[:, [k]] - B[:, k]) / width) ** 2 for k, width in enumerate(widths)))
    if kernel == "gaussian":
        return np.exp(-(r**2))
    if kernel == "matern12":
        return np.exp(-r)
    if kernel == "matern32":
        return (1 + np.sqrt(3) * r) * np.exp(-np.sqrt(3) * r)
    assert kernel == "matern52"
    return (1 + np.sqrt(5) * r + 5 * r**2 / 3) * np.exp(-np.sqrt(5) * r)


def exact(X, y, queries, kernel, sigma, lam, w=None, intercept=False):
    """The minimiser of (1/W) Σ w (f(x) - y)² + lam ‖f‖², at the queries."""
    w = np.ones(len(X)) if w is None else w
    mean = np.average(y, axis=0, weights=w) if intercept else 0
    system = kernel_matrix(X, X, kernel, sigma) + np.diag(w.sum() * lam / w)
    return mean + kernel_matrix(queries, X, kernel, sigma) @ np.linalg.solve(system, y - mean)


def on_landmarks(X, y, queries, landmarks, kernel, sigma, lam, w=None, intercept=False):
    """The same minimiser among the functions that the landmarks span."""
    w = np.ones(len(X)) if w is None else w
    mean = np.average(y, axis=0, weights=w) if intercept else 0
    values, vectors = np.linalg.eigh(kernel_matrix(landmarks, landmarks, kernel, sigma))
    kept = values > 1e-14 * values.max()
    whiten = vectors[:, kept] / np.sqrt(values[kept])
    features = kernel_matrix(X, landmarks, kernel, sigma) @ whiten
    weighted = features.T * w
    system = weighted @ features + w.sum() * lam * np.eye(kept.sum())
    solution = np.linalg.solve(system, weighted @ (y - mean))
    return mean + kernel_matrix(queries, landmarks, kernel, sigma) @ whiten @ solution
