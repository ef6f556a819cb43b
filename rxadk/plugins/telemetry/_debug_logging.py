"""`DebugLoggingPlugin`."""

import os
import stat
import threading
from pathlib import Path
from typing import Any

from rxadk import Completable, Context, Event, InvocationContext, LlmRequest, LlmResponse, RunOutcome
from rxadk._extras import needs_extra
from rxadk.plugins._options import switch
from rxadk.plugins.telemetry._exporter import masker_for, private, timestamp
from rxadk.plugins.telemetry._hook_logger import Classifier, HookLogger, Json
from rxadk.plugins.telemetry._masking import masked
from rxadk.rx import now

_ENTRY_TYPES = {
    "on_user_message": "user_message",
    "before_run": "invocation_start",
    "before_agent": "agent_start",
    "before_model": "llm_request",
    "after_model": "llm_response",
    "on_model_error": "llm_error",
    "before_tool": "tool_call",
    "after_tool": "tool_response",
    "on_tool_error": "tool_error",
    "on_event": "event",
    "after_agent": "agent_end",
}
_ENDINGS = {
    RunOutcome.COMPLETED: "invocation_end",
    RunOutcome.WAITING: "invocation_end",
    RunOutcome.FAILED: "invocation_error",
    RunOutcome.CANCELLED: "invocation_cancelled",
}


class DebugLoggingPlugin(HookLogger):
    """Appends one YAML document to `output_path` for each run, however it ends, with all that was said.

    Secrets, `temp:` state and binary data are masked, and only its owner can read the file.
    """

    def __init__(
        self,
        *,
        name: str = "debug_logging_plugin",
        output_path: str | os.PathLike[str] = "adk_debug.yaml",
        include_session_state: bool = True,
        include_system_instruction: bool = True,
        tool_result_classifier: Classifier | None = None,
    ) -> None:
        super().__init__(name, tool_result_classifier)
        with needs_extra("yaml", "DebugLoggingPlugin"):
            from yaml import safe_dump
        is_named = isinstance(output_path, str | os.PathLike) and str(output_path).strip()
        if not is_named or Path(output_path).expanduser().is_dir():
            raise ValueError(f"DebugLoggingPlugin's output_path must name a file, not {output_path!r}.")
        self._path = Path(output_path).expanduser().absolute()
        self._with_state = switch("DebugLoggingPlugin's include_session_state", include_session_state)
        self._with_instruction = switch(
            "DebugLoggingPlugin's include_system_instruction", include_system_instruction
        )
        self._dump, self._writing = safe_dump, threading.Lock()

    def on_run_end_callback(self, invocation_context: InvocationContext, outcome: RunOutcome) -> Completable:
        """Appends the run's document to the file."""
        run, memory = invocation_context, self._memory(invocation_context)
        if self._with_state:
            state = masker_for(run, None).state(run.session.state)
            self._add("session_state_snapshot", run, {"state": state, "event_count": len(run.events)})
        self._add(_ENDINGS[outcome], run, memory.get("error", {}))
        ids = {name: getattr(run, name) for name in ("invocation_id", "session_id", "app_name", "user_id")}
        entries = memory["entries"]
        document = masked(ids) | {"start_time": entries[0]["timestamp"], "entries": entries}
        # The run waits, so that the file is whole when it returns; the event loop does not.
        return Completable.from_blocking(lambda: self._append(document))

    def _log_hook(self, hook: str, context: Context | InvocationContext, values: Json) -> None:
        memory = self._memory(context)
        fields = (field for item in values.items() for field in self._data(*item).items())
        data = {key: each for key, each in fields if each is not None}
        if hook == "on_run_error":
            memory["error"] = data
        elif hook != "after_tool" or data["function_call_id"] not in memory["failed_calls"]:
            entry_type = "tool_error" if values.get("failure") else _ENTRY_TYPES[hook]
            self._add(entry_type, context, data)
        if hook == "on_tool_error":
            memory["failed_calls"].add(data["function_call_id"])  # Its answer is not a second failure.
        elif hook == "before_tool":
            memory["failed_calls"].discard(data["function_call_id"])

    def _add(self, entry_type: str, context: Context | InvocationContext, data: Json) -> None:
        entries = self._memory(context)["entries"]
        if not entries and entry_type != "user_message":  # An earlier plugin's answer hid that hook.
            entries.append(_entry("user_message", context, {"content": context.user_content}))
        entries.append(_entry(entry_type, context, data))

    def _memory(self, context: Context | InvocationContext) -> Json:
        run_data = context.invocation_context.callback_context_data
        memory: Json = run_data.setdefault(f"{self.name}:document", {"entries": [], "failed_calls": set()})
        return memory

    def _data(self, name: str, value: Any) -> Json:
        match value:
            case LlmRequest():
                hidden = {"tools", "http_options"}
                if not self._with_instruction:
                    hidden.add("system_instruction")
                config = {key: each for key, each in value.config if each is not None and key not in hidden}
                return {
                    "model": value.model,
                    "content_count": len(value.peek_contents()),
                    "contents": value.peek_contents(),
                    "tools": list(value.tools_dict) or None,
                    "config": config,
                }
            case Event():
                actions = {key: each for key, each in value.actions if each}
                fields = {key: each for key, each in value if key not in ("id", "invocation_id", "timestamp")}
                extra = {"is_final_response": value.is_final_response(), "actions": actions or None}
                return {"event_id": value.id} | fields | extra
            case LlmResponse():
                return dict(value)
        return {"error_message" if name == "failure" else name: value}

    def _append(self, document: Json) -> None:
        text = self._dump(document, explicit_start=True, sort_keys=False, allow_unicode=True, width=120)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._writing, open(self._path, "ab", opener=private) as file:
            mode = os.fstat(file.fileno()).st_mode
            if stat.S_ISREG(mode) and mode & 0o077:  # It was there already.
                self._path.chmod(0o600)
            file.write(text.encode())


def _entry(entry_type: str, context: Context | InvocationContext, data: Json) -> Json:
    return {
        "timestamp": timestamp(now()),
        "entry_type": entry_type,
        "invocation_id": context.invocation_id,
        "agent_name": data.get("author", context.agent_name),
        "data": masked(data),
    }
