"""No other test runs most benchmarks, so a name that they use could vanish unnoticed."""

import ast
import pkgutil

import pytest

from tests.support import REPOSITORY

SCRIPTS = sorted(path for folder in ("benchmarks", "docker") for path in (REPOSITORY / folder).rglob("*.py"))


def resolved(module, name):
    """`from module import name` takes an attribute first, and then a submodule."""
    parent = pkgutil.resolve_name(module)
    return getattr(parent, name) if hasattr(parent, name) else pkgutil.resolve_name(f"{module}.{name}")


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: str(path.relative_to(REPOSITORY)))
def test_every_name_that_a_benchmark_takes_from_the_source_exists(script):
    nodes = list(ast.walk(ast.parse(script.read_text())))
    imported = {
        alias.asname or alias.name: resolved(node.module, alias.name)
        for node in nodes
        if isinstance(node, ast.ImportFrom) and node.module.startswith(("components", "pipeline"))
        for alias in node.names
    }
    used = [
        (node.value.id, node.attr)
        for node in nodes
        if isinstance(getattr(node, "value", None), ast.Name) and isinstance(node, ast.Attribute)
    ]
    assert [use for use in used if use[0] in imported and not hasattr(imported[use[0]], use[1])] == []
