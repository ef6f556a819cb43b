"""The names of lanes, which pictures and marble tests share."""

import functools

from rxadk.records import AgentRecord, ChunkRecord, EventRecord, HookRecord, ModelRecord, Record, ToolRecord


def group_of(record: Record) -> str:
    """The wide lane that shows `record`, such as `tool` for `tool.lookup`. A hook has none."""
    match record:
        case HookRecord():
            return ""
        case ModelRecord() | ChunkRecord():
            return "model"
        case ToolRecord():
            return "tool"
        case AgentRecord():
            return "agent"
    return "store" if isinstance(record, EventRecord) else "run"


def tool_of(record: Record) -> str:
    """The name of the tool that `record` is about, if any."""
    if isinstance(record, HookRecord):
        return str(getattr(record.arguments.get("tool"), "name", ""))
    return record.name if isinstance(record, ToolRecord) else ""


@functools.lru_cache(maxsize=4096)
def lane_names(lane: str, group: str, agent: str, tool: str, run: str = "") -> frozenset[str]:
    """Every name that selects a step: `lane` or `group`, perhaps narrowed as in `run/lane@agent@tool`."""
    by_agent = f"@{agent}" if agent else ""
    by_tool = f"@{tool}" if tool else ""
    return frozenset(
        prefix + name + suffix
        for prefix in ("", f"{run}/" if run else "")
        for name in (lane, group or lane)
        for suffix in ("", by_agent, by_tool, by_agent + by_tool)
    )
