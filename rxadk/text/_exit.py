"""Asking a run's screens about a value. Each is asked about each text once."""

from __future__ import annotations

import copy
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Iterable
from contextvars import ContextVar
from functools import partial
from itertools import chain, pairwise
from types import CoroutineType
from typing import Any

from reactivex import Observable

from rxadk.rx.internal import settled
from rxadk.text._edits import combined
from rxadk.text._escapes import cleaned_text, readings
from rxadk.text._screens import NO_SCREENS, WITHHELD, Joined, Origin, Passage, Refusal, Screen, Screens
from rxadk.text._walk import mapped, texts_in

Tell = Callable[[str, Refusal | None], None]
"""Told the name of each guard that refuses or cleans a value."""
Question = tuple[Screen, Origin, str, tuple[str, ...]]

_MOST_ANSWERS = 10_000  # A run that goes on for hours starts its memory afresh.

_may_wait = ContextVar("rxadk_may_wait", default=False)  # True inside `when_judged`.

logger = logging.getLogger("rxadk")


class _Undecided(BaseException):
    """A screen must be waited for. It is no `Exception`, so that an observer's own handler lets it through."""

    def __init__(self, questions: list[Question]) -> None:
        self.questions = questions


class Exit:
    """One run's guards. The runtime passes all that it stores, sends or delivers; an exporter passes its own.

    Every guard judges the text as it came, so their order does not matter.
    """

    def __init__(
        self, screens: Screens, context: Any, tell: Tell = lambda name, refusal: None, is_over: bool = False
    ) -> None:
        self.is_guarded = bool(screens.all)
        """Whether any plugin has `screen_text`."""
        self.screens = screens
        self.released: Counter[Hashable] = Counter()  # Pieces that one door has let out, for the next door.
        self.failures: list[Exception] = []  # The screens' own.
        self.context = context
        self.stored_keys = frozenset(context.session.state if screens.all else ())  # As the run found them.
        self.tell = tell
        self._cleaners: set[str] = set()  # Those that changed the value that was screened last.
        self._passed: set[Passage] = set()
        self._answers: dict[Question, str | Refusal] = {}
        self._unanswered: dict[Question, Any] = {}
        self._observers: list[Callable[[], object]] | None = None if is_over else []

    async def screen(self, value: Any, origin: Origin, *, is_history: bool = False) -> Any:
        """Text, a message, a response or data, cleaned. If nothing changed it is `value`. Raises `Refusal`."""
        while True:
            try:
                cleaners = self._cleaners = set()
                clean = self._screened(value, origin, is_history)
            except _Undecided as undecided:
                await self._wait_for(undecided.questions)
                continue
            except Refusal as refusal:
                self.tell(refusal.by, refusal)
                raise
            for name in sorted(cleaners) if clean is not value else ():
                self.tell(name, None)
            return clean

    def screen_now(self, value: Any, origin: Origin, instead: Callable[[Refusal], Any] | None = None) -> Any:
        """The same for an observer, which can neither wait nor fail.

        What is refused gives `instead(refusal)`, or else `WITHHELD`. So does what cannot be judged.
        """
        try:
            return self._screened(value, origin, True)
        except Refusal as refusal:
            return instead(refusal) if instead else WITHHELD
        except _Undecided:
            if _may_wait.get():
                raise
            if self._observers is None:
                self._drop_questions()
        except Exception as error:  # Not its text, which may quote what the guard failed on.
            logger.warning("A guard failed (%s), so some exported text is withheld.", type(error).__name__)
        return instead(Refusal(WITHHELD)) if instead else WITHHELD

    def when_judged(self, observe: Callable[[], object]) -> None:
        """Call `observe`. If a `screen_now` in it needs an `async` guard, it stops, and is called again later."""
        if not self.is_guarded:
            observe()
        elif self._attempt(observe) and self._observers is not None:
            self._observers.append(observe)

    async def close(self, *, may_wait: bool) -> None:
        """For the runtime: the run is over, so call the observers that still wait."""
        if not self.is_guarded:
            return
        observers = self._observers or []
        try:
            while observers and may_wait:
                if questions := self._attempt(observers[0]):
                    await self._wait_for(questions)
                else:
                    del observers[0]
        except Exception:  # The guard's own failure. The observers still run, and withhold its text.
            pass
        finally:
            self._observers = None
            for observe in observers:
                self._attempt(observe)
            self._drop_questions()

    def _attempt(self, observe: Callable[[], object]) -> list[Question]:
        token = _may_wait.set(self._observers is not None)
        try:
            observe()
        except _Undecided as undecided:
            return undecided.questions
        except Exception as error:
            logger.warning("An observer of the run failed: %s.", type(error).__name__)
        finally:
            _may_wait.reset(token)
        return []

    def _drop_questions(self) -> None:
        while self._unanswered:
            if isinstance(answer := self._unanswered.popitem()[1], CoroutineType):
                answer.close()

    def _screened(self, value: Any, origin: Origin, is_history: bool) -> Any:
        if not self.is_guarded:
            return value
        texts = [value] if type(value) is str else texts_in(value)
        texts = [text for text in texts if text and text != WITHHELD]
        passage = (origin, *texts)
        if not texts or passage in self._passed:
            return value
        is_known = is_history and self.screens.have_passed(passage)
        screens = self.screens.forgetful if is_known else self.screens.all
        for screen in screens:
            for reading in () if screen.may_clean else _as_one_text(texts):
                self._ask(screen, origin, reading)
        cleaners = [screen for screen in screens if screen.may_clean]
        if (clean := self._cleaned(value, texts, cleaners, origin)) is value:
            if len(self._passed) > _MOST_ANSWERS:
                self._passed.clear()
            self._passed.add(passage)
            if is_history or type(value) is not str:  # The pieces of a stream never come again.
                self.screens.remember(passage)
        if len(self._answers) > _MOST_ANSWERS:
            self._answers.clear()
        return clean

    def _cleaned(self, value: Any, texts: list[str], cleaners: list[Screen], origin: Origin) -> Any:
        questions: list[Question] = []

        def clean(text: str) -> str:
            try:
                return text if text == WITHHELD else self._through(cleaners, origin, text)
            except _Undecided as undecided:  # Gathered, so that the walk is not made again for each.
                questions.extend(undecided.questions)
                return text

        if cleaners and any(clean(text) != text for text in texts):
            value = mapped(value, clean)
        if questions:
            raise _Undecided(questions)
        return value

    def _through(self, cleaners: list[Screen], origin: Origin, text: str) -> str:
        """All see `text`, and what any takes out stays out. Each then sees what the others made of it."""
        answers = {screen: cleaned_text(text, partial(self._ask, screen, origin)) for screen in cleaners}
        if not (versions := set(answers.values()) - {text}):
            return text
        # The longest first, so that a stand-in wins over a bare mark, whatever the order of the plugins.
        ranked = sorted(versions, key=lambda each: (-len(each), each))
        clean = ranked[0] if len(ranked) == 1 else combined(text, ranked)
        for screen, answer in answers.items():
            before = clean
            if answer != clean:
                clean = cleaned_text(clean, partial(self._ask, screen, origin))
            if answer != text or clean != before:
                self._cleaners.add(screen.name)
        return clean

    def _ask(self, screen: Screen, origin: Origin, text: str) -> str:
        question = (screen, origin, text, text.texts if type(text) is Joined else ())
        if question not in self._answers and question not in self._unanswered:
            try:
                self._note(question, screen.ask(self.context, text, origin))
            except Exception as error:
                self._note_error(question, error)
        if (answer := self._answers.get(question)) is None:
            raise _Undecided([question])
        if isinstance(answer, Refusal):
            raise copy.copy(answer)
        return answer

    async def _wait_for(self, questions: list[Question]) -> None:
        for question in questions:
            if (waiting := self._unanswered.pop(question, None)) is None:  # Another branch has taken it.
                continue
            try:
                self._note(question, await settled(waiting))
            except Exception as error:
                self._note_error(question, error)

    def _note(self, question: Question, answer: object) -> None:
        screen, _, text, _ = question
        if answer is None or answer == text:
            self._answers[question] = text
        elif isinstance(answer, str) and screen.may_clean:
            self._answers[question] = answer
        elif isinstance(answer, Awaitable | Observable):
            self._unanswered[question] = answer
        elif isinstance(answer, str):
            raise TypeError('It changed a text, but its answers_in does not list "screen_text". Add that.')
        else:
            raise TypeError(
                f"It gave a {type(answer).__name__}. Return the cleaned text, return None to leave the text "
                'as it is, or raise Refusal("...").'
            )

    def _note_error(self, question: Question, error: Exception) -> None:
        screen, origin, _, _ = question
        if not isinstance(error, Refusal):
            error.add_note(f"rxadk: raised by plugin {screen.name!r} in screen_text")
            self.failures.append(error)
            raise error
        run_id = self.context.invocation_id
        logger.warning("[%s] Refused some %s text in run %s.", screen.name, origin, run_id)
        refusal = self._answers[question] = Refusal(error.message)
        refusal.by = error.by or screen.name


def _as_one_text(texts: list[str]) -> Iterable[str]:
    """Each reading of a value's texts, one to a line. A message's parts count once, joined."""
    if len(texts) == 1:
        return readings(texts[0])
    messages = [text.texts for text in texts if type(text) is Joined]
    parts, lines = Counter(chain.from_iterable(messages)), []
    for text in texts:
        if parts[text] and type(text) is not Joined:
            parts[text] -= 1
        else:
            lines.append(text)
    whole, *decoded = readings("\n".join(lines))
    alone = (reading for text in texts for reading in readings(text)) if decoded else texts
    found = [Joined(whole, dict.fromkeys(each for each in alone if each != whole)), *decoded]
    joints = (one[-1] + other[0] for message in messages for one, other in pairwise(message))
    if any(joint == joint.strip() for joint in joints):  # Joined, two words would read as one.
        found += readings("\n".join(text for text in texts if type(text) is not Joined))
    return found


UNGUARDED = Exit(NO_SCREENS, None)  # It keeps nothing, so all runs with no guard share it.
