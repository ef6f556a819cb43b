"""Rules for every shipped plugin."""

import ast
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import rxadk.plugins

MODULES = sorted(Path(rxadk.plugins.__file__).parent.rglob("*.py"))
OPTIONAL = re.compile(
    r"google\.(adk|cloud\..+)|limits|mcp|openai|opentelemetry|psycopg|redis|sqlalchemy|yaml"
)
# The plugins' own methods and class attributes, and a named tuple's public method.
SOURCE = "\n".join(path.read_text(encoding="utf-8") for path in MODULES)
OWN = {"_asdict", *re.findall(r"^    (?:(?:async )?def )?(_\w+)(?:\(| =|:)", SOURCE, re.MULTILINE)}


@pytest.mark.slow
def test_importing_the_package_loads_no_optional_dependency():
    # What google-genai chooses to load is not ours to prevent.
    code = "import sys, google.genai; old = set(sys.modules); import rxadk.plugins; print(*set(sys.modules) - old)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "rxadk.plugins" in loaded
    assert list(filter(OPTIONAL.fullmatch, loaded)) == []


def private_uses(source):
    """Imports from rxadk that no `__all__` lists, and underscore members of other objects."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names if re.match(r"rxadk\.(.*\.)?_", each.name))
        elif isinstance(node, ast.ImportFrom) and (node.module or "").partition(".")[0] == "rxadk":
            if not node.module.startswith(("rxadk.plugins", "rxadk._extras")):
                public = getattr(importlib.import_module(node.module), "__all__", ())
                yield from (f"{node.module}.{each.name}" for each in node.names if each.name not in public)
        elif isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr) and node.attr not in OWN:
            yield from [] if ast.unparse(node.value) in ("self", "cls") else [ast.unparse(node)]


@pytest.mark.parametrize("module", MODULES, ids=lambda path: path.name)
def test_plugins_use_public_names_alone(module):
    assert list(private_uses(module.read_text(encoding="utf-8"))) == []


def test_private_uses_are_noticed():
    source = (
        "from rxadk.data._copying import clone\nimport rxadk.rx._engine.fiber\ncontext._invocation\nself._own"
    )
    assert list(private_uses(source)) == [
        "rxadk.data._copying.clone",
        "rxadk.rx._engine.fiber",
        "context._invocation",
    ]


def test_the_docs_table_has_every_plugin():
    page = (Path(__file__).parents[2] / "docs" / "plugins.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| \[`(\w+)`\]\(", page, re.MULTILINE)
    assert sorted(rows) == [name for name in sorted(rxadk.plugins.__all__) if name.endswith("Plugin")]
