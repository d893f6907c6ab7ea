"""The order of an emulator's coordinates. Those that scale or bend the others must come first."""

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.samplers.density.mixture import invert
from mcmc_mpi.samplers.emulation.emulator import Frame


def _turned(centre: Floats, factor: Floats, axes: Floats) -> Frame:
    unlimited = np.full(len(centre), np.inf)
    return Frame(centre, factor @ axes, axes.T @ invert(factor), -unlimited, unlimited)


def widest_first(centre: Floats, factor: Floats, units: Floats) -> Frame:
    """The principal axes, in the priors' units. What the data leave free moves what they fix."""
    return _turned(centre, factor, np.linalg.svd(factor / units[:, None])[2].T)


def drivers_first(centre: Floats, factor: Floats, z: Floats, pulls: Floats) -> Frame:
    """The parameters themselves, by their part in the third moments of points with such weights."""
    d, white = len(centre), invert(factor) @ (z - centre).T
    # Far points would decide the moments alone.
    white /= np.sqrt(1 + np.einsum("dn,dn->n", white, white) / (2 * d + 8))
    squares = (white * np.abs(pulls)) @ white.T / np.abs(pulls).sum()
    moments = np.array(
        [(white * (row * pulls)) @ white.T - squares * (row @ pulls) for row in white]
    )
    # In those coordinates each parameter is a direction, less its part in the earlier ones.
    rows, axes = factor / np.hypot.reduce(factor, axis=1)[:, None], []
    energy = moments.reshape(d, -1) @ moments.reshape(d, -1).T
    for _ in range(d):
        lengths = np.einsum("ij,ij->i", rows, rows)
        best = int(np.nan_to_num(np.einsum("ij,ij->i", rows @ energy, rows) / lengths).argmax())
        axes.append(axis := rows[best] / np.sqrt(lengths[best]))
        rows = np.delete(rows, best, axis=0)
        rows -= np.outer(rows @ axis, axis)
    return _turned(centre, factor, np.linalg.qr(np.transpose(axes))[0])
