"""What the other packages use of `rxadk.checks`. It is outside the compatibility promise."""

from rxadk.checks._order import RULES, Finding, findings
from rxadk.checks._roles import HOOKS, Role, callbacks_of, roles_of
from rxadk.checks._tree import agents_under

__all__ = ["HOOKS", "RULES", "Finding", "Role", "agents_under", "callbacks_of", "findings", "roles_of"]
