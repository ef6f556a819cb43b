"""The pytest fixtures, and the flag `--update-marbles`.

pytest loads this in every run of an environment that has rxadk, so it is installed beside the package, as
`pytest_rxadk`, and imports nothing of it until a test asks for a fixture or the flag is given.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from collections.abc import Generator
    from types import ModuleType

    from rxadk import Context, InvocationContext, LlmRequest


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add `--update-marbles`."""
    parser.getgroup("rxadk").addoption(
        "--update-marbles",
        action="store_true",
        help="Rewrite each marble diagram that differs from what happened, in its test's file.",
    )


def pytest_configure(config: pytest.Config) -> None:
    """Start collecting new diagrams, if asked to."""
    if config.getoption("update_marbles"):
        if config.getoption("numprocesses", None):
            raise pytest.UsageError("--update-marbles rewrites files, so it needs one process. Add -n 0.")
        config.pluginmanager.register(_Updater())


class _Updater:
    def __init__(self) -> None:
        from rxadk.testing.marbles import _update

        self._module, self._report = _update, list[str]()
        self._updates = _update.updates = _update.Updates()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        self._updates.end_test(report.passed and not hasattr(report, "wasxfail"))
        return report

    def pytest_sessionfinish(self) -> None:
        self._module.updates, self._report = None, self._updates.write()

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminalreporter.section("marble diagrams")
        for line in self._report or ["None was updated."]:
            terminalreporter.line(line)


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
