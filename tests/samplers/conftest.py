import pytest

import mcmc_mpi as mm


@pytest.fixture
def sample(tmp_path):
    def run(model, seed=1, **options):
        output = tmp_path / "run.h5"
        return mm.sample(model, seed=seed, quiet=True, output=output, overwrite=True, **options)

    return run
