"""The ports of Watch.java."""

import asyncio
import time
import unicodedata
from dataclasses import asdict, dataclass
from enum import Enum

from google.genai.errors import APIError

from rxadk import AgentTool, BasePlugin, java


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


class CodedError(Exception):
    Kind = Enum("Kind", "BUSY BROKEN")  # Java's Fault.

    def __init__(self, code, fault, text):
        super().__init__(f"{fault.name}: {text}")
        self.code, self.fault = code, fault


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


class Codes(BasePlugin):
    def __init__(self, name, notes):
        super().__init__(name)
        self.notes = notes

    def on_model_error_callback(self, context, request, error):
        if isinstance(error, CodedError):
            context.state["said"] = java.message(error) if error.code == 429 else self.is_busy(error.fault)
        raise CodedError(500, CodedError.Kind.BROKEN, "no reply") from error

    def is_busy(self, fault):
        return fault is CodedError.Kind.BUSY

    def on_run_error_callback(self, run, error):
        try:
            self.notes.save(f"code {error.code}" if isinstance(error, CodedError) else "none")
        except CodedError as coded:
            self.notes.find(f"code {coded.code}")
        except APIError as api:
            self.notes.find(api.status)


class Users(BasePlugin):
    """It has no class for Java's Mode."""

    def __init__(self, name, mode, faults, modes, share, pause):
        super().__init__(name)
        self.mode, self.fault, self.pause = mode.name, faults["a"], pause
        self.rest = f"{len(modes)}{java.to_string(share)}"

    def before_model_callback(self, context, request):
        user = "blank" if java.is_blank(context.user_id) else context.user_id
        context.state["seen"] = (
            f"{'nobody' if self.is_empty(context.user_id) else user}{self.mode}{self.rest}{self.length()}"
        )
        context.state["fault"] = self.fault

    def is_empty(self, user):
        return not user

    def length(self):
        return self.pause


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
        notes.save("made")

    def before_run_callback(self, run):
        note = self.notes.find(run.user_id)
        try:
            self.notes.save(self.filled(note))
        except Exception:
            raise RuntimeError("not saved") from None

    def filled(self, note):
        return "new" if note is None else note


class Shelf(BasePlugin):
    def __init__(self, name, shelves):
        super().__init__(name)
        self.first = shelves["main"][0]

    def before_run_callback(self, run):
        try:
            stock = self.first.stock()
            size, has = self.size_of(stock), list(stock.has)
            self.first.note(f"{size} {'none' if not has else 'same' if has == stock.had else 'new'}")
        except Exception as failed:
            self.first.note(java.message(failed))

    def size_of(self, stock):
        return len(stock.had)


class Prompter(BasePlugin):
    def before_model_callback(self, context, request):
        start = "Remember what {user} says.".partition("{")[0]
        context.state["told"] = 1 if self.holds(request.instruction_text, start) else 0

    def holds(self, text, start):
        return start in text

    def on_tool_error_callback(self, tool, args, context, error):
        return {"error": "no help"} if isinstance(tool, AgentTool) else None
