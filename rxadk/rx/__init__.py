"""RxJava's four types as RxPY observables, with bridges to asyncio and threads."""

from rxadk.rx._completable import Completable
from rxadk.rx._engine.clock import now
from rxadk.rx._engine.forks import fork_safe_lock
from rxadk.rx._flowable import Flowable
from rxadk.rx._limiter import Limiter
from rxadk.rx._maybe import Maybe
from rxadk.rx._operators.emitter import Emitter
from rxadk.rx._reactive_streams import Publisher, Subscriber, Subscription
from rxadk.rx._single import Single
from rxadk.rx._test_observer import TestObserver

__all__ = [
    "Completable",
    "Emitter",
    "Flowable",
    "Limiter",
    "Maybe",
    "Publisher",
    "Single",
    "Subscriber",
    "Subscription",
    "TestObserver",
    "fork_safe_lock",
    "now",
]
