"""The names that the bridges use and google-adk does not promise to keep."""

import functools
import operator

from rxadk._extras import needs_extra

TESTED = "2.16 and 2.17"

_IN_CLASSES = (
    "BaseNode._iter_static_children",
    "BaseTool._get_declaration",
    "BaseToolset._is_tool_selected",
    "FunctionTool._run_generator_as_node",
)
_IN_A_CONTEXT = (
    "_event_actions",
    "_invocation_context._abort_state.aborted",
    "_invocation_context._event_queue",
    "_invocation_context._parent_invocation_id",
    "_state._record_nested_writes",
)


@functools.cache
def require_adk(feature: str) -> None:
    """Import google-adk, and refuse a version in which a bridge would fail in the middle of a run."""
    with needs_extra("adk", feature):
        import google.adk
    try:
        from rxadk.interop import _adk as adk

        session, store = adk.Session(id="s", app_name="app", user_id="u"), adk.InMemorySessionService()
        context = adk.Context(
            adk.InvocationContext(invocation_id="e", session=session, session_service=store)
        )
        operator.attrgetter(*_IN_CLASSES)(adk)
        operator.attrgetter(*_IN_A_CONTEXT)(context)
    except (AttributeError, ImportError) as error:
        raise ImportError(
            f"{feature} cannot work with google-adk {google.adk.__version__}: {error}. Install a google-adk "
            f"that rxadk is tested with ({TESTED}), or a newer rxadk."
        ) from error
