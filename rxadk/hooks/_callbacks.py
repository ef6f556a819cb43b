"""An agent's own callbacks."""

from collections.abc import Callable, Sequence
from typing import Any

from rxadk.hooks._chain import Chain
from rxadk.hooks._hook import Hook
from rxadk.hooks._signatures import positional
from rxadk.hooks._table import POINTS

Callbacks = Callable[..., Any] | Sequence[Callable[..., Any]] | None


class CallbackField:
    """An agent's `*_callback` attribute. Setting it checks the callbacks and builds their chain."""

    def __set_name__(self, owner: type, attribute: str) -> None:
        self._attribute = attribute
        point = POINTS[attribute.removesuffix("_callback")]
        self._point = point._replace(parameters=tuple(name for name in point.parameters if name != "agent"))

    def __get__(self, agent: Any, owner: type | None = None) -> Callbacks:
        return None if agent is None else vars(agent).get(self._attribute)

    def __set__(self, agent: Any, callbacks: Callbacks) -> None:
        functions = (
            []
            if callbacks is None
            else list(callbacks)
            if isinstance(callbacks, list | tuple)
            else [callbacks]
        )
        agent._callbacks[self._point.name] = Chain(
            [
                self._hook(agent.name, function, index, len(functions))
                for index, function in enumerate(functions)
            ]
        )
        vars(agent)[self._attribute] = callbacks

    def _hook(self, agent_name: str, function: Any, index: int, count: int) -> Hook:
        call = positional(function, self._point, f"Agent {agent_name!r}", is_method=False)
        return Hook(
            agent_name if count == 1 else f"{agent_name}[{index}]", self._point, call, is_plugin=False
        )
