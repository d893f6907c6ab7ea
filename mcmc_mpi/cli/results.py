"""The commands that read a run's file."""

import json
from pathlib import Path

from mcmc_mpi.analysis.result import load
from mcmc_mpi.storage import recovery


def summary(file: str, as_json: bool) -> int:
    found = load(file).summary()
    print(json.dumps(found, indent=2, allow_nan=False) if as_json else found)
    return 0


def plot(file: str, output: str | None, kind: list[str] | None, names: list[str] | None) -> int:
    picture = output or Path(file).with_suffix(".png")
    load(file).plot(picture, kind=kind, names=names)
    print(picture)
    return 0


def export(file: str, output: str) -> int:
    load(file).export(output)
    return 0


def recover(file: str, output: str) -> int:
    print(recovery.recover(file, output))
    return 0
