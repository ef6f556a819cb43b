"""The pytest fixtures.

pytest loads this in every run of an environment that has rxadk, so it is installed beside the package, as
`pytest_rxadk`, and imports nothing of it until a test asks for a fixture.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from types import ModuleType

    from rxadk import Context, InvocationContext, LlmRequest


@pytest.fixture
def marbles() -> ModuleType:
    """rxadk's marble tests: `marbles.run(...)`, `marbles.cold(...)` and the rest."""
    from rxadk.testing import marbles

    return marbles


@pytest.fixture
def invocation_context() -> InvocationContext:
    """A new rxadk invocation, for the run-level hooks."""
    from rxadk.testing import make_invocation

    return make_invocation()


@pytest.fixture
def callback_context(invocation_context: InvocationContext) -> Context:
    """One step of `invocation_context`, for the agent and model hooks."""
    from rxadk.testing import make_context

    return make_context(invocation_context)


@pytest.fixture
def tool_context(invocation_context: InvocationContext) -> Context:
    """One tool call of `invocation_context`."""
    from rxadk.testing import make_context

    return make_context(invocation_context)


@pytest.fixture
def llm_request() -> LlmRequest:
    """An rxadk request in which the user says "hi"."""
    from rxadk.testing import make_request

    return make_request()
