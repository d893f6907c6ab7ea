"""An emulator from weighted draws, by regressing each coordinate on those before it.

It needs more calls than a fit to values, but no first guess: its errors are a ridge's own width.
"""

from dataclasses import replace

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.samplers.emulation.emulator import (
    KINDS,
    MEAN,
    SCALE,
    Emulator,
    Frame,
    Polynomial,
    Products,
)
from mcmc_mpi.samplers.emulation.terms import Bar, added, grown

_PENALTY = 12.0  # Twice the log-likelihood that a term must bring.
_MOST_PASSES, _TERMS_A_PASS = 8, 8
_SHAPE_STEPS = 12
_SHAPE_FIRMNESS = 10.0  # The precision of a prior that draws each shape towards the normal one.


def fit_draws(frame: Frame, z: Floats, weights: Floats) -> Emulator:
    """The sum of the weights is the number of independent draws that they are worth."""
    emulator, products = Emulator.normal(frame), Products(frame, z)
    for j in range(len(frame.centre)):
        own = np.s_[KINDS * j : KINDS * (j + 1)]
        emulator.polynomials[own] = _regress(j, emulator.polynomials[own], products, weights)
    return emulator


def _regress(
    j: int, polynomials: list[Polynomial], products: Products, weights: Floats
) -> list[Polynomial]:
    (mean, offset, scale), size, roots = polynomials, float(weights.sum()), np.sqrt(weights)
    log_scales = np.zeros(len(weights))
    for _ in range(_MOST_PASSES):
        terms, effects = (
            len(mean) + len(offset) + len(scale),
            roots * np.exp([-log_scales, 0 * roots]),
        )
        most = min(_TERMS_A_PASS, int(size / 4) - terms)
        errors = (products.y[j] - products.sum(mean)) * effects[0] - products.sum(offset) * roots
        bar = Bar(most, share=_PENALTY / size)
        changes, errors = grown([mean, offset], effects, errors, products, j, bar)
        shift = 0.5 * float(np.log(errors @ errors / size))
        mean, scale = added(mean, changes[0]), scale | {(): scale[()] + shift}
        offset = {key: value * np.exp(-shift) for key, value in added(offset, changes[1]).items()}
        # A step of Fisher scoring, in which a far point counts as a moderate one.
        pulls = (np.minimum(np.square(errors / roots) * np.exp(-2 * shift), 9) - 1) / 2 * roots
        changes = grown([scale], roots[None], pulls, products, j, Bar(most, least=_PENALTY))[0]
        scale, earlier = added(scale, changes[0]), log_scales + shift
        log_scales = np.clip(products.sum(scale), scale[()] - 20, scale[()] + 20)
        is_steady = weights @ (log_scales - earlier) ** 2 < size / 200
        if len(mean) + len(offset) + len(scale) == terms and is_steady:
            break
    return [mean, offset, scale]


def with_likeliest_shapes(emulator: Emulator, z: Floats, weights: Floats) -> Emulator:
    """By scoring, together with each coordinate's constant mean and scale. It follows walls."""
    products, firmness = Products(emulator.frame, z), np.diag([1e-9] * 2 + [_SHAPE_FIRMNESS] * 3)
    at = emulator.at(products)
    for _ in range(_SHAPE_STEPS):
        scores = at.derivatives[[MEAN, SCALE, *range(KINDS, KINDS + 3)]].transpose(1, 0, 2)
        pulls = scores @ weights
        pulls[:, 2:] -= _SHAPE_FIRMNESS * emulator.shapes.T
        steps = np.linalg.solve((scores * weights) @ scores.mT + firmness, pulls[..., None])[..., 0]
        for length in 1, 0.3, 0.1:
            moved = _stepped(emulator, length * steps)
            if weights @ ((there := moved.at(products)).log_density - at.log_density) > 1:
                emulator, at = moved, there
                break
        else:
            break
    return emulator


def _stepped(emulator: Emulator, steps: Floats) -> Emulator:
    polynomials = [*emulator.polynomials]
    for j, (mean, scale) in enumerate(steps[:, :2].tolist()):
        for place, step in (KINDS * j + MEAN, mean), (KINDS * j + SCALE, scale):
            polynomials[place] = polynomials[place] | {(): polynomials[place][()] + step}
    return replace(emulator, polynomials=polynomials, shapes=emulator.shapes + steps[:, 2:].T)
