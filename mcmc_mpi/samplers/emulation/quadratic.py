"""A Gaussian from a least-squares fit to log densities, for posteriors that are nearly normal.

It needs about d² / 2 calls anywhere near the posterior, where a covariance needs as many
independent draws from it, each of which costs a random walk about 3 d calls.
"""

import math
from typing import NamedTuple

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.samplers.density.mixture import Mixture, invert

_MOST_CORRELATED = 110  # With more parameters, only independent ones are fitted.
_HELD_OUT_EVERY = 16
_MOST_ITERATIONS = 250


class Quadratic(NamedTuple):
    gaussian: Mixture
    misfit: float  # The typical error of the log density at held-out points.


def points_needed(d: int) -> int:
    terms = 1 + d + (d * (d + 1) // 2 if d <= _MOST_CORRELATED else d)
    return int(1.5 * terms) + 100


def _whitened(points: Floats) -> tuple[Floats, Floats, Floats]:
    """The points in standard coordinates, and the centre and the factor that map them back."""
    d, centre, scales = points.shape[1], points.mean(axis=0), points.std(axis=0)
    white, factor = (points - centre) / scales, np.diag(scales)
    if d <= _MOST_CORRELATED:
        root = np.linalg.cholesky(white.T @ white / len(white) + 1e-12 * np.eye(d))
        white, factor = white @ invert(root).T, factor @ root
    return white, centre, factor


def residuals(points: Floats, values: Floats) -> Floats:
    """Of the best quadratic, with a peak or without. Zeros where the points are too few."""
    if len(points) < points_needed(points.shape[1]):
        return np.zeros(len(points))
    white, values = _whitened(points)[0], values - np.median(values)
    return values - _predict(_least_squares(white, values, np.ones(len(values))), white)


def fit_quadratic(points: Floats, values: Floats) -> Quadratic | None:
    """From log densities at (n, d) points. None if the best quadratic has no peak."""
    d, (white, centre, factor) = points.shape[1], _whitened(points)
    held = np.arange(len(white)) % _HELD_OUT_EVERY == 0
    values = values - np.median(values)
    # Far points would decide a least-squares fit alone.
    weights = 1 / (1 + np.einsum("nd,nd->n", white, white) / d)
    terms = _least_squares(white[~held], values[~held], weights[~held])
    errors = (values[held] - _predict(terms, white[held])) * weights[held] * 2
    precision = -2 * terms[1 + d :]
    precision = precision.reshape(d, d) if d <= _MOST_CORRELATED else np.diag(precision)
    if not np.isfinite(precision).all() or np.linalg.eigvalsh(precision)[0] <= 0:
        return None
    covariance = np.linalg.inv(precision)
    found = Mixture.single(
        covariance @ terms[1 : 1 + d], np.linalg.cholesky(covariance), 30 + 4 * d + d * d / 4
    )
    return Quadratic(found.mapped(centre, factor), float(errors.std()))


def _predict(terms: Floats, white: Floats) -> Floats:
    """A constant, slopes and curvatures, on features that are orthogonal for normal points."""
    d = white.shape[1]
    if d > _MOST_CORRELATED:
        curved = (white * white - 1) @ terms[1 + d :]
    else:
        curvature = terms[1 + d :].reshape(d, d)
        curved = np.einsum("nd,nd->n", white @ curvature, white) - curvature.trace()
    values: Floats = terms[0] + white @ terms[1 : 1 + d] + curved
    return values


def _transposed(errors: Floats, white: Floats) -> Floats:
    d, total = white.shape[1], errors.sum()
    if d > _MOST_CORRELATED:
        curved = errors @ (white * white) - total
    else:
        curved = ((white.T * errors) @ white - total * np.eye(d)).ravel()
    return np.concatenate([[total], errors @ white, curved])


def _least_squares(white: Floats, values: Floats, weights: Floats) -> Floats:
    """By conjugate gradients, which never form the n by d² / 2 matrix of features."""
    errors = values * weights
    direction = _transposed(errors * weights, white)
    terms, steepness, earlier = np.zeros_like(direction), direction @ direction, math.inf
    for iteration in range(_MOST_ITERATIONS):
        if iteration % 8 == 0:
            size = float(errors.std())
            if not 0.002 < size < 0.9 * earlier:
                break
            earlier = size
        change = _predict(direction, white) * weights
        length = steepness / (change @ change + 1e-300)
        terms += length * direction
        errors -= length * change
        gradient = _transposed(errors * weights, white)
        direction = gradient + (gradient @ gradient) / (steepness + 1e-300) * direction
        steepness = gradient @ gradient
    return terms
