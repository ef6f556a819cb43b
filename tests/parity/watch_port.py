"""The ports of Watch.java."""

import asyncio
import time
import unicodedata
from dataclasses import asdict, dataclass

from rxadk import BasePlugin, java


@dataclass
class Pass:
    holder: str
    level: int


@dataclass
class Bill:
    cost: float


class Count:
    def __init__(self):
        self._calls = 0


class RefusedError(Exception):
    pass


class Timer(BasePlugin):
    started = 0.0

    def before_tool_callback(self, tool, args, context):
        self.started = time.time()

    async def after_tool_callback(self, tool, args, context, result):
        if (took := self.millis(time.time() - self.started)) > 1300:
            await asyncio.sleep(3600)
            return {"took": took}
        return None

    def millis(self, seconds):
        return int(seconds * 1000)


class Marks(BasePlugin):
    def on_user_message_callback(self, run, message):
        if any(self.is_mark(each) for each in str(java.text(message))):
            raise RuntimeError("marked")

    def is_mark(self, character):
        return unicodedata.category(character) == "Me"


class Errors(BasePlugin):
    def on_model_error_callback(self, context, request, error):
        kind = 2 if isinstance(error, RefusedError) else 3 if isinstance(error, ConnectionError) else 0
        context.state["kind"] = 1 if self.is_named(type(error).__name__) else kind

    def is_named(self, name):
        return name == "RateLimitError"


class Objects(BasePlugin):
    def before_model_callback(self, context, request):
        if isinstance(count := context.state.get("count"), Count):
            self.add(count)
        else:
            context.state["count"] = Count()
        if isinstance(given := context.state.get("pass"), Pass):
            context.state["level"] = given.level

    def add(self, count):
        count._calls += 1


class Fields(BasePlugin):
    def before_model_callback(self, context, request):
        bill = Bill(**context.state.get("temp:bill", {"cost": 0.0}))
        context.state["temp:bill"] = asdict(Bill(bill.cost + 0.5))


class Noter(BasePlugin):
    def __init__(self, name, notes):
        super().__init__(name)
        self.notes = notes

    def before_run_callback(self, run):
        note = self.notes.find(run.user_id)
        try:
            self.notes.save(self.filled(note))
        except Exception:
            raise RuntimeError("not saved") from None

    def filled(self, note):
        return "new" if note is None else note
