"""The port's counterparts of the Java plugin's getters. The Java twin is `Getters.java`."""

import inspect
from collections.abc import Mapping
from typing import Any

from rxadk.context import InvocationContext
from rxadk.parity._port.values import PortValues
from rxadk.tools import BaseTool


def counterpart(plugin: object, getter: str) -> str | None:
    """For `get_total`, the name of the port's `get_total`, `total` or `_total`."""
    short = getter.removeprefix("get_").removeprefix("is_")
    names = (getter, short, f"_{getter}", f"_{short}")
    return next((name for name in names if inspect.getattr_static(plugin, name, plugin) is not plugin), None)


def read_getters(
    plugin: object,
    getters: Mapping[str, bool],
    values: PortValues,
    run: InvocationContext | None,
    tool: BaseTool | None,
) -> dict[str, Any]:
    """A getter that is marked true takes a string, and is asked about each id of the hook's call."""
    ids = {"tool_name": tool.name} if tool else {}
    if run:
        ids |= {"user_id": run.user_id, "session_id": run.session.id}
        ids |= {"invocation_id": run.invocation_id, "agent_name": run.agent.name}

    def read(getter: str, *args: str) -> Any:
        try:
            found = getattr(plugin, counterpart(plugin, getter) or getter)
            is_method = inspect.ismethod(found) and found.__self__ is plugin
            return values.plain(found(*args) if args or is_method else found)
        except Exception:
            return "<raises>"

    return {
        getter: {name: read(getter, id_) for name, id_ in ids.items()} if takes_id else read(getter)
        for getter, takes_id in getters.items()
    }
