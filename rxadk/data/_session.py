"""`Session`."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from rxadk.data._copy_on_read import unshared
from rxadk.data._event import Event
from rxadk.data._value import Value


class Session(Value):
    """One conversation. It is a copy: only `append_event` changes what is stored."""

    id: str
    app_name: str
    user_id: str
    state: dict[str, Any] = Field(default_factory=dict)
    events: Annotated[list[Event], BeforeValidator(unshared)] = Field(default_factory=list)
    last_update_time: float = 0.0
