"""DKRR's Nyström solve in plain PyTorch, with all rows already on the GPU."""

import torch

NEGLIGIBLE = 1e-4  # share of lam that is added to the landmarks' matrix, in place of pivoting
SUM_ROWS = 2**14


def widened(X, sigma):
    """Rows and columns whose products are the exponents of the Gaussian kernel."""
    Z = X / sigma
    norms, ones = (Z * Z).sum(1, keepdim=True), torch.ones_like(Z[:, :1])
    return torch.cat([2 * Z, -norms, ones], 1), torch.cat([Z, ones, -norms], 1)


def kernel(rows, columns):
    return (rows @ columns.T).exp_()


def gradient(rows, y, columns, vector, block_rows):
    """``Kᵀ (K vector - y)``, with the long sum in double precision."""
    total, vector = torch.zeros_like(vector), vector.to(rows.dtype)
    for some, targets in zip(rows.split(block_rows), y.split(block_rows), strict=True):
        values = kernel(some, columns)
        total += torch.addmv(targets, values, vector, beta=-1) @ values
    return total


def fits(X, y, sigma, lam, m, dtype, block_rows):
    """Yield a function that predicts, after the sampled fit and after each step of refinement.

    The first rows serve as the random sample.
    """
    centre, mean, n = X.mean(0), y.mean(), len(X)
    rows, y = widened(X - centre, sigma)[0], y - mean
    columns = widened(X[:m] - centre, sigma)[1]
    gram = kernel(rows[:m], columns)
    gram.diagonal().add_(NEGLIGIBLE * lam)
    basis = torch.linalg.cholesky(gram, upper=True)

    sample = min(max(n // 16, 3 * m), 12 * m)
    hessian, moment = torch.zeros_like(gram), torch.zeros_like(gram[0])
    for some, targets in zip(
        rows[:sample].split(SUM_ROWS), y[:sample].split(SUM_ROWS), strict=True
    ):
        features = torch.linalg.solve_triangular(
            basis, kernel(some, columns), upper=True, left=False
        )
        hessian.addmm_(features.T, features, alpha=1 / sample)
        moment.addmv_(features.T, targets, alpha=1 / sample)
    hessian.diagonal().add_(lam)
    factor = torch.linalg.cholesky(hessian)
    rows, y, zeros, cheap = (
        rows.to(dtype),
        y.to(dtype),
        torch.zeros_like(y, dtype=dtype),
        columns.to(dtype),
    )

    def precondition(vector):
        return torch.cholesky_solve(vector[:, None], factor)[:, 0]

    def coefficients(weights):
        return torch.linalg.solve_triangular(basis, weights[:, None], upper=True)[:, 0]

    def slope(weights, targets):
        total = gradient(rows, targets, cheap, coefficients(weights), block_rows)[:, None] / n
        return torch.linalg.solve_triangular(basis.T, total, upper=False)[:, 0] + lam * weights

    def function(weights):
        vector = coefficients(weights)
        return lambda queries: mean + kernel(widened(queries - centre, sigma)[0], columns) @ vector

    weights = precondition(moment)
    yield function(weights)
    residual, direction, previous = -slope(weights, y), torch.zeros_like(weights), 1.0
    while True:
        descent = precondition(residual)
        error = residual @ descent
        direction, previous = descent + direction * (error / previous), error
        image = slope(direction, zeros)
        length = error / (direction @ image)
        weights, residual = weights + length * direction, residual - length * image
        yield function(weights)
