"""netCDF's dimensions, as the HDF5 Dimension Scale Specification stores them.

HDF5's own `attach_scale` visits all of a scale's datasets each time that it adds one, which takes
minutes for thousands of them. So the two attributes of the specification are written here, once.
"""

import collections

import h5py
import numpy as np

_ONLY_A_DIMENSION = "This is a netCDF dimension but not a netCDF variable."
_USER = np.dtype([("dataset", h5py.ref_dtype), ("dimension", np.int32)], align=True)
_SCALES_OF_AN_AXIS = h5py.vlen_dtype(h5py.ref_dtype)


class Scales:
    def __init__(self) -> None:
        self._users: dict[h5py.Dataset, list[tuple[h5py.Reference, int]]]
        self._users = collections.defaultdict(list)

    def numbered(self, group: h5py.Group, name: str, length: int) -> h5py.Dataset:
        # Tracking the order lifts the limit of 64 kB on an attribute.
        scale = group.create_dataset(name, (length,), np.int64, track_order=True)
        for start in range(0, length, 2**20):
            scale[start : start + 2**20] = np.arange(start, min(length, start + 2**20))
        scale.make_scale(name)
        return scale

    def bare(self, group: h5py.Group, name: str, length: int) -> h5py.Dataset:
        """A dimension that takes no space."""
        scale = group.create_dataset(name, (length,), np.uint8)
        scale.make_scale(f"{_ONLY_A_DIMENSION}{length:10d}")
        return scale

    def attach(self, dataset: h5py.Dataset, scales: list[h5py.Dataset]) -> None:
        references = np.empty(len(scales), _SCALES_OF_AN_AXIS)
        for axis, scale in enumerate(scales):
            references[axis] = np.array([scale.ref], h5py.ref_dtype)
            self._users[scale].append((dataset.ref, axis))
        if scales:
            dataset.attrs.create("DIMENSION_LIST", references)

    def finish(self) -> None:
        for scale, users in self._users.items():
            scale.attrs.create("REFERENCE_LIST", np.array(users, _USER))
