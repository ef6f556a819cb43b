"""What the other packages use of `rxadk.hooks`. It is outside the compatibility promise."""

from rxadk.hooks._callbacks import CallbackField, Callbacks, ask_agent
from rxadk.hooks._chain import Chain
from rxadk.hooks._dispatch import new_dispatch
from rxadk.hooks._gate import Gate, refused_result
from rxadk.hooks._hook import Hook, logger
from rxadk.hooks._manager import registry_of
from rxadk.hooks._registration import declared_answers, hooks_of, name_of, overrides
from rxadk.hooks._signatures import positional
from rxadk.hooks._table import POINTS, STEPS, Combine, HookPoint
from rxadk.hooks._wrapping import MAX_SUBSCRIPTIONS
