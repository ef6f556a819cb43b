"""Finding the user's app from FILE_OR_MODULE[:NAME]."""

import importlib
import importlib.machinery
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from dotenv import load_dotenv

from rxadk.agents import BaseAgent
from rxadk.app import App
from rxadk.cli._errors import CommandError
from rxadk.interop.internal import app_from_adk, is_adks
from rxadk.runner import Runner

_Runnable = Any  # A runner, an app or an agent: ours, or google-adk's.
_USUAL_NAMES = ("app", "root_agent", "agent")
_KINDS = ((Runner, "Runner"), (App, "App"), (BaseAgent, "BaseNode"))  # Ours, and the name of ADK's.


def load_app(target: str) -> App:
    """The app that `target` names, or a view of ADK's. A runner gives its app, and an agent has no plugins."""
    found = load_target(target)
    if is_adks(found):
        return app_from_adk(found)
    if isinstance(found, Runner):
        return found.app
    return found if isinstance(found, App) else App(name=found.name, root_agent=found)


def load_own_app(target: str) -> App:
    """The same, for a command that puts it on rxadk's runner."""
    if is_adks(app := load_app(target)):
        raise CommandError(
            f"{target} is a google-adk app, so run it with adk. rxadk check and rxadk replay take it as it is."
        )
    return app


def load_target(target: str) -> _Runnable:
    """The runner, app or agent that `target` names, as it is."""
    folder = Path(target).expanduser()
    if (folder / "root_agent.yaml").is_file() and not (folder / "agent.py").is_file():
        return app_from_adk(folder)
    module, name = load_module(target)
    return _named(module, name, target) if name else _only_candidate(module, target)


def load_module(target: str) -> tuple[ModuleType, str | None]:
    """Import a file, folder or dotted name, after reading the `.env` beside it. Also gives the `:NAME`."""
    location, colon, name = target.rpartition(":")
    if not (colon and name.isidentifier()):  # The colon of a drive letter is part of the path.
        location, name = target, ""
    try:
        return _import(location), name or None
    except SystemExit as ending:  # Its status, even 0, must not pass for the command's.
        raise CommandError(
            f"{location} exited when imported, with {ending.code or 0!r}. "
            'Put its script under: if __name__ == "__main__":'
        ) from ending


def load_env(folder: Path) -> None:
    """Set the variables of `folder`/.env that are not set already."""
    path = folder / ".env"
    if not path.is_file():
        return
    try:
        load_dotenv(path, encoding="utf-8-sig")
    except UnicodeEncodeError as error:
        raise CommandError(f"{path} has letters that this locale lacks. Set PYTHONUTF8=1.") from error
    except ValueError as error:
        raise CommandError(f"Cannot read {path}: save it as UTF-8 ({error}).") from error


def _import(location: str) -> ModuleType:
    path = Path(location).expanduser()
    if location and (path.is_file() or path.is_dir()):
        return _import_path(path.absolute())
    if location.lower().endswith(".py") or not all(piece.isidentifier() for piece in location.split(".")):
        raise CommandError(f"There is no file {location!r} in {Path.cwd()}.")
    return _import_name(location)


def _import_folder(folder: Path) -> ModuleType:
    """As `adk web` does: with the nearest `.env` in or above it, and the package's own `app` first."""
    names = ("agent.py", "agent/__init__.py", "app.py", "__init__.py")
    files = [file for name in names if (file := folder / name).is_file()]
    if not files:
        inside = [each.parent.name for each in sorted(folder.glob("*/agent.py"))]
        advice = f"Name one of the folders in it: {', '.join(inside)}." if inside else "Name the file to run."
        raise CommandError(f"The folder {folder} has no agent.py or app.py. {advice}")
    load_env(next((each for each in (folder, *folder.parents) if (each / ".env").is_file()), folder))
    if files[-1] == folder / "__init__.py":
        package = _import_path(files[-1])
        if any(_is_a(vars(package).get(name), *kind) for name in ("app", "root_agent") for kind in _KINDS):
            return package
    elif folder.name.isidentifier() and folder.name not in sys.modules:  # So that its relative imports work.
        sys.path[:0] = [str(folder.parent), str(folder)]
        if (spec := importlib.util.find_spec(folder.name)) and spec.origin is None:
            module = files[0].relative_to(folder).parts[0].removesuffix(".py")
            return importlib.import_module(f"{folder.name}.{module}")
    return _import_path(files[0])


def _import_path(path: Path) -> ModuleType:
    if path.is_dir():
        return _import_folder(path)
    if path.suffix.lower() != ".py":
        raise CommandError(f"{path} is not a Python file: its name must end in .py.")
    if b"\0" in path.read_bytes():  # As in UTF-16, where Python's own error does not name the file.
        raise CommandError(f"Cannot read {path}: it has null bytes. Save it as UTF-8.")
    load_env(path.parent)
    # A file in a package is imported as part of it, so that its relative imports work.
    root = next((folder for folder in path.parents if not (folder / "__init__.py").is_file()), path.parent)
    package = path.parent.relative_to(root).parts
    sys.path[:0] = map(str, dict.fromkeys([root, path.parent]))
    if not package:
        return _import_file(path.stem, path)
    top = _import_file(package[0], root / package[0] / "__init__.py")
    inner = package[1:] if path.stem == "__init__" else (*package[1:], path.stem)
    return importlib.import_module(".".join((top.__name__, *inner)))


def _import_file(name: str, path: Path) -> ModuleType:
    name = name.replace(".", "_")
    if loaded := sys.modules.get(name):
        if getattr(loaded, "__file__", None) == str(path):
            return loaded
        name = f"_rxadk_{name}"  # An email.py, or a package email, must not displace the module of that name.
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _import_name(name: str) -> ModuleType:
    sys.path.insert(0, str(Path.cwd()))
    for folder in reversed([Path(*name.split(".")[:depth]) for depth in range(name.count(".") + 1)]):
        load_env(folder)  # Nearest first, since the first value of a variable stays.
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name and f"{name}.".startswith(f"{error.name}."):
            raise CommandError(f"There is no file or module {name!r} in {Path.cwd()}.") from error
        raise


def _named(module: ModuleType, name: str, target: str) -> _Runnable:
    found = getattr(module, name, None)
    if any(_is_a(found, *kind) for kind in _KINDS):
        return found
    problem = (
        f"is of type {type(found).__name__}, not an App, a Runner or an agent"
        if hasattr(module, name)
        else "is not defined"
    )
    choices = ", ".join(_candidates(module))
    raise CommandError(f"{target}: {name!r} {problem}." + (f" Choose from: {choices}." if choices else ""))


def _only_candidate(module: ModuleType, target: str) -> _Runnable:
    candidates = _candidates(module)
    usual = [candidates[name] for name in _USUAL_NAMES if name in candidates]
    if usual or len(set(map(id, candidates.values()))) == 1:
        return (usual or list(candidates.values()))[0]
    if candidates:
        choices = ", ".join(f"{target}:{name}" for name in candidates)
        raise CommandError(f"{target} has more than one app. Choose from: {choices}.")
    raise CommandError(
        f"{target} defines no App or agent. Add: app = App(name=..., root_agent=..., plugins=[...])"
    )


def _candidates(module: ModuleType) -> dict[str, _Runnable]:
    """Its runners, or else its apps, or else its root agents: an agent alone would run without its plugins."""
    for kind in _KINDS:
        found = {
            name: value
            for name, value in vars(module).items()
            if _is_a(value, *kind) and getattr(value, "parent_agent", None) is None
        }
        if found:
            break
    return found


def _is_a(value: object, ours: type, adks: str) -> bool:
    return isinstance(value, ours) or (
        is_adks(value) and any(each.__name__ == adks for each in type(value).__mro__)
    )
