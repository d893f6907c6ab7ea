"""The HDF5 file. The only importer of h5py."""
