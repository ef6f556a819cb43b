"""Departures in what a plugin is given or changes. Only raw traces show them.

They matter only if the runs go on to differ. The port is then compared hook by hook, with Java's values.
"""

import json
from collections.abc import Iterator
from typing import Any

from rxadk.parity._departures.divergence import changed_inside, has
from rxadk.parity._scenarios.script import SUBJECT
from rxadk.parity._traces.normalise import Trace


def change_inside_a_value_stored(java: Trace, python: Trace) -> bool:
    """Java stores none, and shows it in the earlier events that hold the same object."""
    asked = (line for line in java if has(line, at="ask", by=SUBJECT))
    edits = (line["edits"] for line in java if "edits" in line)
    return any(map(changed_inside, asked, edits))


def tools_in_declared_order(java: Trace, python: Trace) -> bool:
    given = _given(java, python, "callable")
    return any(theirs != ours and sorted(theirs) == sorted(ours) for theirs, ours in given)


def maps_keep_their_order(java: Trace, python: Trace) -> bool:
    given = (pair for field in ("args", "result", "state") for pair in _given(java, python, field))
    return any(theirs == ours and json.dumps(theirs) != json.dumps(ours) for theirs, ours in given)


def built_in_tools_wording(java: Trace, python: Trace) -> bool:
    def descriptions(config: dict[str, Any]) -> dict[str, str]:
        declared = (
            one for tool in config.get("tools") or () for one in tool.get("functionDeclarations") or ()
        )
        return {one.get("name"): one.get("description") for one in declared}

    return any(descriptions(theirs) != descriptions(ours) for theirs, ours in _given(java, python, "config"))


def _given(java: Trace, python: Trace, field: str) -> Iterator[tuple[Any, Any]]:
    theirs, ours = (
        [line[field] for line in trace if has(line, at="ask", by=SUBJECT) and line.get(field)]
        for trace in (java, python)
    )
    return zip(theirs, ours, strict=False)
