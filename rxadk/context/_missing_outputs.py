"""The output keys that hold an earlier value, because the step that should have written them did not."""

from typing import NamedTuple

from rxadk.context._call_state import CallState
from rxadk.context._journal import is_inside
from rxadk.context._run_state import LastWrite, RunState


class MissingOutput(NamedTuple):
    agent: str
    address: str = ""
    last_write: LastWrite | None = None  # A newer one makes the key good again.
    is_unstored: bool = True  # No stored outcome tells of its step.


class MissingOutputs(dict[str, MissingOutput]):
    def withholder_of(self, key: str, state: RunState, call: CallState | None) -> str | None:
        """The agent that should have written `key`, if no one has since. `call` is the one round the reader."""
        missing = self.get(key)
        if missing is None or state.last_writes.get(key) is not missing.last_write:
            return None
        is_of_another_call = call and call.own_write(key) and not is_inside(missing.address, call.address)
        return None if is_of_another_call else missing.agent

    def start_over(self, agent: str, own_key: str | None) -> None:
        """An agent that runs again may build on the values that it is to replace."""
        for key, missing in list(self.items()):
            if key == own_key or missing.agent == agent:
                del self[key]
