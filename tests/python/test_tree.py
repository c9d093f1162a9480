"""The folders form layers: none depends, directly or through others, on one that depends on it."""

import ast
import graphlib
import re
from collections import defaultdict

import pytest

from reference import ROOT

PYTHON = ROOT / "python"
NATIVE = ("dsl", "lowering", "codegen", "runtime", "tools")
INCLUDE_PATH = (ROOT, ROOT / "codegen" / "include", ROOT / "runtime" / "include")


def module_file(name):
    path = PYTHON.joinpath(*name.split("."))
    return next((p for p in (path.with_suffix(".py"), path / "__init__.py") if p.is_file()), None)


def imported_by(path):
    """Imports inside functions count too."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (module_file(alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            for alias in node.names:
                yield module_file(f"{node.module}.{alias.name}") or module_file(node.module)


def included_by(path):
    for name in re.findall(r'(?m)^\s*#?include ["<](.+)[">]', path.read_text()):
        # A generated header stands for the TableGen file beside it.
        name = re.sub(r"[^/]+\.inc$", ".", name)
        yield next((root / name for root in INCLUDE_PATH if (root / name).exists()), None)


def find_cycle(files, used_by):
    """Some folders, each of which uses the one before it; or None."""
    graph = defaultdict(set)
    for path in files:
        for other in filter(None, used_by(path)):
            if (folder := other if other.is_dir() else other.parent) != path.parent:
                graph[path.parent].add(folder)
    assert graph
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return [str(folder.relative_to(ROOT)) for folder in error.args[1]]
    return None


def test_no_python_folders_import_each_other():
    assert find_cycle(PYTHON.rglob("*.py"), imported_by) is None


def test_no_cpp_folders_include_each_other():
    sources = [path for top in NATIVE for path in (ROOT / top).rglob("*")]
    sources = [path for path in sources if path.suffix in (".cpp", ".h", ".hpp", ".td")]
    assert find_cycle(sources, included_by) is None


@pytest.mark.parametrize("name", ["octile.nn", "octile.ops._tensor"])
def test_an_import_from_a_higher_layer_would_be_found(name):
    def with_one_more(path):
        return [*imported_by(path), module_file(name) if path.name == "_layout.py" else None]

    assert "python/octile/_core" in find_cycle(PYTHON.rglob("*.py"), with_one_more)
