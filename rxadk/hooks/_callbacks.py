"""An agent's own callbacks."""

from collections.abc import Callable, Sequence
from typing import Any

from rxadk.context.internal import Step
from rxadk.hooks._chain import Chain
from rxadk.hooks._hook import Hook
from rxadk.hooks._signatures import positional
from rxadk.hooks._table import POINTS
from rxadk.rx import Maybe

Callbacks = Callable[..., Any] | Sequence[Callable[..., Any]] | None


class CallbackField:
    """An agent's `*_callback` attribute. Setting it checks the callbacks and builds their chain."""

    def __init__(self, answer: type | None = None) -> None:
        """`answer` is what these callbacks may answer with, if that is more than a plugin may."""
        self._answer = answer

    def __set_name__(self, owner: type, attribute: str) -> None:
        self._attribute = attribute
        point = POINTS[attribute.removesuffix("_callback")]
        parameters = tuple(name for name in point.parameters if name != "agent")
        self._point = point._replace(parameters=parameters, answer=self._answer or point.answer)

    def __get__(self, agent: Any, owner: type | None = None) -> Callbacks:
        return None if agent is None else vars(agent).get(self._attribute)

    def __set__(self, agent: Any, callbacks: Callbacks) -> None:
        functions = (
            callbacks if isinstance(callbacks, list | tuple) else [] if callbacks is None else [callbacks]
        )
        hooks = [self._hook(agent.name, each, index, len(functions)) for index, each in enumerate(functions)]
        # A new dict, since a shallow copy of the agent shares the old one.
        agent.callback_chains = agent.callback_chains | {self._point.name: Chain(hooks)}
        vars(agent)[self._attribute] = callbacks

    def _hook(self, agent_name: str, function: Any, index: int, count: int) -> Hook:
        call = positional(function, self._point, f"Agent {agent_name!r}", is_method=False)
        return Hook(
            agent_name if count == 1 else f"{agent_name}[{index}]", self._point, call, is_plugin=False
        )


def ask_agent(hook: str, step: Step, *args: object) -> Maybe[Any]:
    """The own callbacks at `hook` of the agent whose step this is."""
    scope = step.scope
    return scope.agent.callback_chains[hook].first_answer(scope.recorder, args)
