"""An emulator from weighted draws, by regressing each coordinate on those before it.

It needs more calls than a fit to values, but no first guess, and its errors are a ridge's width.
"""

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.samplers.emulation.emulator import Emulator, Frame, Polynomial, Products
from mcmc_mpi.samplers.emulation.terms import added, grown

_PENALTY = 12.0  # Twice the log-likelihood that a term must bring.
_MOST_PASSES, _TERMS_A_PASS = 8, 8


def fit_draws(frame: Frame, z: Floats, weights: Floats) -> Emulator:
    """The sum of the weights is the number of independent draws that they are worth."""
    emulator, products = Emulator.normal(frame), Products(frame, z)
    for j in range(len(frame.centre)):
        pair = np.s_[2 * j : 2 * j + 2]
        emulator.polynomials[pair] = _regress(j, *emulator.polynomials[pair], products, weights)
    return emulator


def _regress(
    j: int, mean: Polynomial, scale: Polynomial, products: Products, weights: Floats
) -> tuple[Polynomial, Polynomial]:
    size, roots = float(weights.sum()), np.sqrt(weights)
    residuals, log_scales = products.y[j], np.zeros(len(weights))
    for _ in range(_MOST_PASSES):
        terms, effect = len(mean) + len(scale), roots * np.exp(-log_scales)
        most = min(_TERMS_A_PASS, int(size / 4) - terms)
        change, errors = grown(
            mean, j, products, effect, residuals * effect, share=_PENALTY / size, most=most
        )
        mean, residuals = added(mean, change), errors / effect
        shift = 0.5 * np.log(errors @ errors / size)
        scale[()] += shift
        # A step of Fisher scoring, in which a far point counts as a moderate one.
        squares = np.square(errors / roots) * np.exp(-2 * shift)
        pull = (np.minimum(squares, 9) - 1) / 2 * roots
        change = grown(scale, j, products, roots, pull, share=0, least=_PENALTY, most=most)[0]
        scale = added(scale, change)
        earlier, log_scales = log_scales + shift, [*scale.values()] @ products.of(scale)
        log_scales = np.clip(log_scales, scale[()] - 20, scale[()] + 20)
        if len(mean) + len(scale) == terms and weights @ (log_scales - earlier) ** 2 < size / 200:
            break
    return mean, scale
