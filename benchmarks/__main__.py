"""rxadk beside its peers, in one run. Prints Markdown tables."""

import argparse
import os
import platform
from dataclasses import replace
from importlib.metadata import version

from benchmarks.compare import Bench, Job, duration, megabytes, summary
from benchmarks.gemini_stand_in import gemini_stand_in

ASYNC = {"async_hooks": True}
UNEQUAL_WORK = ("Growth", "A streamed chunk with the production stack")


def beside_adk(row, options=None, ours=None, theirs=None, **how):
    job = Job("rxadk", row, options or {}, **how)
    return replace(job, side_options=ours or {}), replace(
        job, side="google_adk", options=theirs or job.options
    )


def tables(base_url):
    turn = Job("rxadk", "turn")
    yield (
        "| Work | rxadk | google-adk | Times better |",
        {
            "One hook across ten plugins, inside a run": beside_adk("dispatch"),
            "The same, hooks as `async def`": beside_adk("dispatch", ours=ASYNC),
            "A turn, new session": beside_adk("turn"),
            "The turn, hooks as `async def`": beside_adk("turn", ours=ASYNC),
            "A turn, 1,000 events of history": beside_adk("history"),
            "That history, with a model that reads all of it": beside_adk("history", {"reads_all": True}),
            "One streamed chunk": beside_adk("chunk"),
            "One audio chunk of a live run": beside_adk("live_chunk"),
            "1,000 concurrent turns, 20 ms model": beside_adk("concurrent"),
            "Their added memory": beside_adk("concurrent_memory", new_process=True),
            "A turn through the Gemini client, 200 events": beside_adk("gemini_turn", {"base_url": base_url}),
            "A turn on SQLite, beside `DatabaseSessionService`": beside_adk("sqlite_turn"),
            "SQLite, beside that with WAL turned on": beside_adk("sqlite_turn", theirs={"wal": True}),
            "SQLite, beside `SqliteSessionService`": beside_adk("sqlite_turn", theirs={"service": "sqlite"}),
            "Process start to first event": beside_adk("first_event", new_process=True),
        },
    )
    yield (
        "| A turn, beside | rxadk | Other | Other over rxadk |",
        {
            "Pydantic AI": (turn, Job("pydantic_ai", "turn")),
            "LangChain": (turn, Job("langchain", "turn")),
            "ADK Java, warmed up": (turn, Job("adk_java", "turn")),
            "The floor: a bare loop, no hooks": (turn, Job("floor", "turn")),
        },
    )
    yield (
        "| With no plugins | Agno | rxadk | rxadk over Agno |",
        {
            "A turn, beside Agno's": (Job("agno", "bare_turn"), Job("rxadk", "bare_turn")),
            "Building an agent and a runner and then a turn, beside Agno's": (
                Job("agno", "built_turn"),
                Job("rxadk", "built_turn"),
            ),
        },
    )
    yield (
        "| As a service runs it | Ten idle plugins | This | Cost ratio |",
        {
            "A turn with the production stack": (turn, Job("rxadk", "production_turn")),
            "A streamed chunk with the production stack": (
                Job("rxadk", "chunk"),
                Job("rxadk", "production_chunk"),
            ),
            "A turn with a subscriber to the dispatch record": (turn, Job("rxadk", "watched_turn")),
        },
    )
    yield (
        "| The production stack | Without | With | Cost ratio |",
        {"A turn with `RecordingPlugin`": (Job("rxadk", "production_turn"), Job("rxadk", "recorded_turn"))},
    )
    yield (
        "| Growth of rxadk | Base | Ten times | Cost ratio |",
        {
            "Growth in history, from 1,000, with a hook that reads the last message": (
                Job("rxadk", "next_turn"),
                Job("rxadk", "next_turn", {"length": 10_000}),
            ),
            "Growth in history, from 1,000, for the first turn that reads it": (
                Job("rxadk", "history"),
                Job("rxadk", "history", {"length": 10_000}),
            ),
            "Growth in history with the production stack on SQLite, from 200": (
                Job("rxadk", "production_history", {"length": 200}),
                Job("rxadk", "production_history", {"length": 2000}),
            ),
            "Growth in plugins, from 10": (turn, Job("rxadk", "turn", {"plugins": 100})),
            "Growth in concurrency, from 1,000": (
                Job("rxadk", "concurrent"),
                Job("rxadk", "concurrent", {"turns": 10_000}),
            ),
            "Growth in concurrency, cycle collector paused": (
                Job("rxadk", "concurrent_uncollected"),
                Job("rxadk", "concurrent_uncollected", {"turns": 10_000}),
            ),
        },
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the rows whose titles contain one of these")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--cpu", action="store_true", help="count CPU time, for a machine that is shared")
    arguments = parser.parse_args()
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, google-adk {version('google-adk')}")
    with gemini_stand_in() as server, Bench(arguments.rounds, server, arguments.cpu) as bench:
        bench.compare(*beside_adk("hooks_reached"))
        for header, rows in tables(server.url):
            print(f"\n{header}\n|---|---|---|---|")
            for title, jobs in rows.items():
                if not arguments.words or any(word.lower() in title.lower() for word in arguments.words):
                    pairs = bench.compare(*jobs, same_work=not title.startswith(UNEQUAL_WORK))
                    cells = summary(pairs, megabytes if "memory" in title else duration)
                    print("|", " | ".join([title, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
