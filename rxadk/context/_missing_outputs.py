"""The output keys that hold an earlier value, because the step that should have written them did not."""

from typing import NamedTuple

from rxadk.context._run_state import LastWrite


class MissingOutput(NamedTuple):
    agent: str
    address: str = ""
    last_write: LastWrite | None = None  # A newer one makes the key good again.
    is_unstored: bool = True  # No stored outcome tells of its step.


class MissingOutputs(dict[str, MissingOutput]):
    def start_over(self, agent: str, own_key: str | None) -> None:
        """An agent that runs again may build on the values that it is to replace."""
        for key, missing in list(self.items()):
            if key == own_key or missing.agent == agent:
                del self[key]
