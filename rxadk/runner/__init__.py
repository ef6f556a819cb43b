"""Every way that a run starts and ends."""

from rxadk.runner._handle import EventsExpiredError, RunHandle
from rxadk.runner._messages import Message
from rxadk.runner._runner import InMemoryRunner, Runner

__all__ = ["EventsExpiredError", "InMemoryRunner", "Message", "RunHandle", "Runner"]
