"""What the other packages use of `rxadk.context`. It is outside the compatibility promise."""

from rxadk.context._activity import (
    AFTER_A_CANCELLATION,
    AFTER_A_FAILURE,
    Activity,
    OneAtATime,
    all_ended,
    wound_down,
)
from rxadk.context._branches import are_apart
from rxadk.context._call_state import CallState
from rxadk.context._context import Defaults, ScopeView, scope_of, send_progress, step_of
from rxadk.context._journal import (
    ABANDONED,
    CONFIRMATION,
    ESCALATED,
    HOOK_EVENT,
    Journal,
    Transfer,
    Wait,
    addresses_of,
    agent_name_in,
    is_inside,
)
from rxadk.context._missing_outputs import MissingOutput
from rxadk.context._model_call import model_source
from rxadk.context._outside import Outside, outside
from rxadk.context._run import AgentScope, Conversation, Run, Unfinished
from rxadk.context._run_state import Change, RunState
from rxadk.context._state_dict import StateDict
from rxadk.context._step import Step, ToolStep
