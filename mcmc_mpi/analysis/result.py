"""`Result`: a run's draws, verdict, pictures and exports."""

import functools
import io
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mcmc_mpi.analysis.columns import all_shapes, columns_of, look_up
from mcmc_mpi.analysis.summary import Summary, summarise
from mcmc_mpi.analysis.verdict import Assessment, assess
from mcmc_mpi.arrays import Floats
from mcmc_mpi.storage.layout import LOG_DENSITY, stored_name
from mcmc_mpi.storage.reader import Stored
from mcmc_mpi.storage.status import Status
from mcmc_mpi.storage.writer import image

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result:
    """A run as of its last checkpoint. Draws are read when they are asked for."""

    def __init__(self, stored: Stored, assessment: Assessment | None = None) -> None:
        """An `assessment` of these very draws and this status saves making it again."""
        self._stored = stored
        self._assessment = assessment
        status = stored.status
        self.path = stored.path
        self.names = [column.name for column in columns_of(stored.parameters)]
        self.settings = stored.settings
        self.seed = stored.settings.get("seed")
        self.versions = stored.versions
        self.complete = status.complete
        self.evaluations = status.evaluations
        self.statistics = status.report.statistics
        self.log_evidence = status.report.log_evidence
        self.log_evidence_error = status.report.log_evidence_error

    @functools.cached_property
    def draws(self) -> Floats:
        """(chain, draw, parameter), in the order of `names`."""
        return self._side_by_side(self.__getitem__)

    @property
    def warmup_draws(self) -> Floats:
        """As `draws`: those that were kept before the sampler learned again. Mostly none."""
        return self._side_by_side(self.warmup)

    def warmup(self, name: str) -> Floats:
        """As `result[name]`, for the draws in `warmup_draws`."""
        variable, place = look_up(self._stored, name)
        return self._stored.read_warmup(variable, place or ...)

    def _side_by_side(self, read: Callable[[str], Floats]) -> Floats:
        return np.concatenate([np.atleast_3d(read(name)) for name in self._stored.parameters], 2)

    @property
    def log_density(self) -> Floats:
        """(chain, draw): log-likelihood plus log-prior, whatever names the model has taken."""
        return self._stored.read(LOG_DENSITY)

    def __getitem__(self, name: str) -> Floats:
        """(chain, draw, ...) of a parameter, a derived quantity, an element of one, or "lp"."""
        variable, place = look_up(self._stored, name)
        return self._stored.read(variable, part=place or ...)

    def __iter__(self) -> Iterator[str]:
        return iter(all_shapes(self._stored))

    def __contains__(self, name: str) -> bool:
        try:
            look_up(self._stored, name)
        except KeyError:
            return False
        return True

    @property
    def converged(self) -> bool:
        return self._assess().converged

    @property
    def warnings(self) -> list[str]:
        return list(self._assess().warnings)

    def _assess(self) -> Assessment:
        self._assessment = self._assessment or assess(self._stored)
        return self._assessment

    def summary(self) -> Summary:
        """A dict of the estimates and the verdict, which prints as a table."""
        return summarise(self._stored, self._assess())

    def plot(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        kind: str | Sequence[str] | None = None,
        names: str | Sequence[str] | None = None,
    ) -> "Figure":
        """Draw one figure, and write it to `path` if there is one.

        `kind` picks from "corner", "trace", "rank" and "band", and `names` picks quantities.
        """
        from mcmc_mpi.analysis.plot import plot

        return plot(self._stored, self._assess, path, _listed(kind), _listed(names))

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write a CSV file with one row per draw."""
        from mcmc_mpi.analysis.export import export_csv

        export_csv(self._stored, path)

    def to_arviz(self) -> Any:
        """All draws in memory: an `InferenceData`, or from ArviZ 1.0 on a `DataTree`."""
        try:
            import arviz
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError("to_arviz needs ArviZ: pip install arviz") from error
        stored = self._stored
        groups: dict[str, Any] = {
            "posterior": {stored_name(n): self[n] for n in {**stored.parameters, **stored.derived}},
            "sample_stats": {"lp": self.log_density},
        }
        if observed := stored.observed:
            groups["observed_data"] = {stored_name(n): values for n, values in observed.items()}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(More chains|Found chain dimension)")
            if arviz.__version__.startswith("0."):
                return arviz.from_dict(**groups)
            return arviz.from_dict(groups)

    def close(self) -> None:
        """Let go of the file now, rather than when the result is discarded."""
        self._stored.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_image, (image(self._stored), self.path, self._stored.status)

    def __repr__(self) -> str:
        stored = self._stored
        return (
            f"<Result of {stored.chains:,} chains, {stored.draws:,} draws and "
            f"{len(self.names):,} parameters{'' if self.complete else ', unfinished'}>"
        )


def load(path: str | os.PathLike[str]) -> Result:
    """Open a run's file, also while the run goes on."""
    return Result(Stored.open(path))


def _from_image(data: bytes, path: Path | None, status: Status) -> Result:
    stored = Stored.from_stream(io.BytesIO(data), path)
    stored.status = status
    return Result(stored)


def _listed(choice: str | Sequence[str] | None) -> list[str]:
    return [choice] if isinstance(choice, str) else list(choice or ())
