"""Finds the model that the command line names."""

import difflib
import importlib
import importlib.util
import os
import pkgutil
import sys
from pathlib import Path
from types import ModuleType

from mcmc_mpi import examples
from mcmc_mpi.cli.parser import COMMANDS
from mcmc_mpi.errors import InputError, Interrupted
from mcmc_mpi.model.data import user_traceback
from mcmc_mpi.model.model import Model


def _split(spec: str) -> tuple[str, str]:
    source, colon, name = spec.rpartition(":")
    return (source, name) if colon and name.isidentifier() else (spec, "model")


def _is_file(source: str) -> bool:
    return source.lower().endswith(".py") or "/" in source


def default_output(spec: str) -> str:
    source = _split(spec)[0]
    return f"{Path(source).stem if _is_file(source) else source.rpartition('.')[2]}.h5"


def load_model(spec: str) -> Model:
    source, name = _split(spec)
    try:
        module = _run_file(Path(source)) if _is_file(source) else _import(source)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    except Interrupted:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot load {source}:\n{user_traceback(error)}") from None
    model = getattr(module, name, None)
    if not isinstance(model, Model):
        others = [key for key, value in vars(module).items() if isinstance(value, Model)]
        hint = f"try {source}:{others[0]}" if others else f"add {name} = mcmc_mpi.Model(...)"
        raise InputError(f"{source} has no Model named {name!r}: {hint}")
    return model


def _run_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError("no such file")
    sys.path.insert(0, str(path.resolve().parent))  # As Python does for a script.
    # Under its own name, unless that would hide a library or confuse the import system.
    found = importlib.util.find_spec(path.stem) if path.stem.isidentifier() else None
    own = found is not None and found.origin == str(path.resolve())
    spec = importlib.util.spec_from_file_location(
        path.stem if own else "_user_model", path.resolve()
    )
    if spec is None or spec.loader is None:
        raise InputError("a model file must end in .py")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _import(source: str) -> ModuleType:
    names = [module.name for module in pkgutil.iter_modules(examples.__path__)]
    if source.lower() in names:
        return importlib.import_module(f"{examples.__name__}.{source.lower()}")
    sys.path.append(os.getcwd())  # `mcmc-mpi`, unlike `python -m`, starts without it.
    try:
        if all(part.isidentifier() for part in source.split(".")):
            return importlib.import_module(source)
    except ModuleNotFoundError as error:
        if not f"{source}.".startswith(f"{error.name}."):
            raise
    close = difflib.get_close_matches(source, [*names, *COMMANDS], 1)
    hint = f"did you mean {close[0]!r}?" if close else f"the examples are {', '.join(names)}"
    raise InputError(f"no such command, example, module or .py file; {hint}")
