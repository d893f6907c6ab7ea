"""Imports run one way, and each low-level library has one home."""

import ast

from tests.support import ROOT

PACKAGE = ROOT / "mcmc_mpi"
# A part imports only from those before it.
LAYERS = [
    *("errors", "arrays", "findings", "memory", "processes", "tables", "files", "lanes"),
    *("model", "samplers", "parallel", "storage", "analysis", "bayesnet", "run", "examples"),
    *("cli", "__main__"),
]
SHARED_WITH_BAYESNET = {
    *("errors", "arrays", "memory", "tables", "files", "lanes", "parallel", "bayesnet"),
}
HOMES = {"h5py": "storage", "mpi4py": "parallel"}


def imports():
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                yield from ((part, f"{node.module}.{name.name}", path) for name in node.names)
            elif isinstance(node, ast.Import):
                yield from ((part, name.name, path) for name in node.names)


def test_imports_run_one_way():
    for part, name, path in imports():
        library, inner, *_ = [*name.split("."), ""]
        assert HOMES.get(library, part) == part, f"{path} imports {name}"
        if library == "mcmc_mpi" and inner in LAYERS and part != "__init__":
            assert LAYERS.index(inner) <= LAYERS.index(part), f"{path} imports {name}"
            assert part != "bayesnet" or inner in SHARED_WITH_BAYESNET, f"{path} imports {name}"
