"""A snapshot of the public names, so that a change to them is seen. `python -m tests.test_public_names` renews it."""

import dataclasses
import enum
import importlib
import inspect
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pydantic
import reactivex
import typer

from rxadk.cli import _command_line
from rxadk.rx import TestObserver
from rxadk.rx._rxpy.methods import Inherited

PINNED = Path(__file__).with_name("public_names.txt")
PACKAGES = [
    "rx",
    "data",
    "services",
    "models",
    "hooks",
    "tools",
    "agents",
    "plugins",
    "testing",
    "testing.marbles",
    "parity",
    "interop",
    "cli",
]
# After "rxadk", since a class's members are pinned under the first of its names.
LATER_PACKAGES = ["records", "context", "planners", "app", "runner", "tracing", "text", "java", "server"]
MODULES = [*(f"rxadk.{each}" for each in PACKAGES), "rxadk", *(f"rxadk.{each}" for each in LATER_PACKAGES)]


def parameters(function):
    """Names, kinds and which are optional: what a caller depends on."""
    signature = inspect.signature(function)
    bare = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else ...)
        for each in signature.parameters.values()
        if each.name not in ("self", "cls")
    ]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty)).replace(
        "=Ellipsis", "="
    )


def members(kind, exported):
    if issubclass(kind, enum.Enum):
        return {name: f" = {member.value!r}" for name, member in kind.__members__.items()}
    found = dict.fromkeys(kind.model_fields, "") if issubclass(kind, pydantic.BaseModel) else {}
    if dataclasses.is_dataclass(kind):
        found |= {field.name: "" for field in dataclasses.fields(kind)}
    public_bases = [base for base in kind.__mro__[1:] if base in exported]
    for base in reversed(kind.__mro__):
        is_ours = base.__module__.startswith("rxadk") and base is not Inherited  # Its names vary with RxPY's.
        if is_ours and not any(issubclass(each, base) for each in public_bases):
            for name in vars(base):
                member = getattr(kind, name, None)
                found[name] = (
                    parameters(member) if inspect.isfunction(member) or inspect.ismethod(member) else ""
                )
    inherited = {name for base in public_bases for name in dir(base)} | {"model_config", "lock"}
    is_built_by_users = not issubclass(
        kind, reactivex.Observable | TestObserver
    ) and not dataclasses.is_dataclass(kind)
    return {
        name: shape
        for name, shape in found.items()
        if (name == "__init__" and is_built_by_users) or not (name.startswith("_") or name in inherited)
    }


def surface():
    modules = [importlib.import_module(name) for name in MODULES]
    exports = [
        (f"{module.__name__}.{name}", getattr(module, name)) for module in modules for name in module.__all__
    ]
    exported = {value for _, value in exports if isinstance(value, type)}
    described = set()
    for path, value in exports:
        yield path + (parameters(value) if inspect.isfunction(value) else "")
        if value in exported - described:
            described.add(value)
            yield from (f"{path}.{name}{shape}" for name, shape in sorted(members(value, exported).items()))
    for name, command in typer.main.get_command(_command_line()).commands.items():
        yield from (
            f"$ rxadk {name} {flag}" for each in command.params for flag in (*each.opts, *each.secondary_opts)
        )


def pinned():
    return PINNED.read_text(encoding="utf-8").splitlines()


def lookup(path):
    """The parameters that a pinned name has today, if it is a function. Raises if it is gone."""
    owner, _, name = path.rpartition(".")
    holder = pkgutil.resolve_name(owner)
    fields = {*getattr(holder, "model_fields", ()), *getattr(holder, "__dataclass_fields__", ())}
    return None if name in fields else getattr(holder, name)


def test_the_public_names_are_the_snapshots():
    now, then = set(surface()), set(pinned())
    assert {"new": sorted(now - then), "gone": sorted(then - now)} == {"new": [], "gone": []}


def test_every_public_name_has_a_docstring():
    paths = {re.split(r"[( ]", line)[0] for line in surface() if not line.startswith("$")}
    assert (
        sorted(path for path in paths if not path.endswith("__init__") and lacks_docstring(lookup(path)))
        == []
    )


def lacks_docstring(member):
    if inspect.isclass(member):  # One that it inherits, or that `dataclass` makes up, does not count.
        return not member.__doc__ or member.__doc__.startswith(f"{member.__name__}(")
    return (inspect.isroutine(member) or isinstance(member, property)) and not inspect.getdoc(member)


def test_importing_loads_no_optional_dependency():
    optional = "fastapi google.adk google.cloud.bigquery limits mcp openai opentelemetry psycopg pytest"
    optional += " redis sqlalchemy yaml"
    imports = ", ".join(name for name in MODULES if name != "rxadk.server")
    program = f"import sys, {imports}; print([name for name in {optional.split()} if name in sys.modules])"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()), encoding="utf-8")
