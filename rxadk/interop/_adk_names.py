"""The names that the bridges use and google-adk does not promise to keep."""

import functools
import operator
import pkgutil

from rxadk._extras import needs_extra

TESTED = "2.16 and 2.17"

_IN_MODULES = (
    "agents._callback_metadata:_callback_scope",
    "agents.invocation_context:_AbortState",
    "flows.llm_flows.context._contents:_copy_content_for_request",
    "flows.llm_flows.context._contents:_is_id_pairing_model",
    "plugins.plugin_manager:_CALLBACK_TYPE_BY_NAME",
    "tools.base_tool:BaseTool._get_declaration",
    "tools.base_toolset:BaseToolset._is_tool_selected",
    "workflow:BaseNode._iter_static_children",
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
        for name in _IN_MODULES:
            pkgutil.resolve_name(f"google.adk.{name}")
        operator.attrgetter(*_IN_A_CONTEXT)(_a_context())
    except (AttributeError, ImportError) as error:
        raise ImportError(
            f"{feature} cannot work with google-adk {google.adk.__version__}: {error}. Install a google-adk "
            f"that rxadk is tested with ({TESTED}), or a newer rxadk."
        ) from error


def _a_context() -> object:
    from google.adk.agents import Context, InvocationContext
    from google.adk.sessions import InMemorySessionService, Session

    session = Session(id="s", app_name="app", user_id="u")
    return Context(
        InvocationContext(invocation_id="e", session=session, session_service=InMemorySessionService())
    )
