"""`check_session_service`. The rules are in `_check_sessions_rules` and `_check_sessions_races`."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from rxadk.rx.internal import as_one_shot
from rxadk.services import BaseSessionService
from rxadk.testing import _check_sessions_races, _check_sessions_rules  # noqa: F401 - they fill RULES
from rxadk.testing._check_sessions_probe import RULES, Probe


def check_session_service(
    service: BaseSessionService | Callable[[], BaseSessionService], *, timeout: float = 30.0
) -> None:
    """Hold a session store to the contract that runners rely on. An AssertionError lists each broken rule.

    The rules run on an event loop of their own, within `timeout` seconds each. If the service is tied to the
    loop that it was built on, pass a function that builds it; it is then closed afterwards too. The check
    writes under app names that start with `rxadk-check-`, and deletes its sessions. It uses one service in one
    process, so it does not look at locking between processes or at what survives a crash.
    """
    __tracebackhide__ = True
    with ThreadPoolExecutor(1) as thread:  # The caller may be on a loop already.
        failures = thread.submit(lambda: asyncio.run(_check(service, timeout))).result()
    if failures:
        listed = "".join(f"\n- {rule}: {type(error).__name__}: {error}" for rule, error in failures.items())
        raise AssertionError(
            f"The session service breaks {len(failures)} of {len(RULES)} rules:{listed}"
        ) from next(iter(failures.values()))


async def _check(
    given: BaseSessionService | Callable[[], BaseSessionService], timeout: float
) -> dict[str, Exception]:
    service = given() if callable(given) else given
    if not isinstance(service, BaseSessionService):
        raise TypeError(
            f"check_session_service takes a BaseSessionService, not a {type(service).__name__}. "
            "Write check_session_service(MyService())."
        )
    failures: dict[str, Exception] = {}
    try:
        for rule in RULES:
            try:
                async with Probe(service, timeout) as probe:
                    await asyncio.wait_for(rule(probe), timeout)
            except Exception as error:
                slow = isinstance(error, TimeoutError) and not error.args
                failures[rule.__name__.replace("_", " ")] = (
                    TimeoutError(f"no end within {timeout:g} s") if slow else error
                )
    finally:
        if service is not given:
            await as_one_shot(service.close())
    return failures
