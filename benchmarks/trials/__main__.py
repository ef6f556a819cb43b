"""Runs one trial and prints its figures. A broken promise ends it with a traceback."""

import argparse
import time

from benchmarks.trials import (
    churn,
    counter,
    faults,
    kills,
    limits,
    mixed,
    processes,
    restart,
    stream,
    threads,
)
from benchmarks.trials.common import new_database

TRIALS = {
    trial.__name__.rpartition(".")[2]: trial
    for trial in (kills, restart, processes, counter, faults, mixed, churn, threads, stream, limits)
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.trials", description=__doc__)
    names = parser.add_subparsers(dest="name", required=True)
    for name, trial in TRIALS.items():
        options = names.add_parser(name, help=trial.__doc__.splitlines()[0], description=trial.__doc__)
        options.add_argument("--size", type=int, default=trial.SIZE, help="default: %(default)s")
        options.add_argument("--store", choices=trial.STORES, help="default: each in turn")
    arguments = parser.parse_args()
    trial = TRIALS[arguments.name]
    for store in [arguments.store] if arguments.store else trial.STORES:
        with new_database(store) as database:
            start = time.perf_counter()
            figures = trial.run(database, arguments.size)
            figures["seconds"] = round(time.perf_counter() - start, 1)
        print(
            f"{arguments.name} on {store} passed:",
            *(f"  {name}: {value:,}" for name, value in figures.items()),
            sep="\n",
            flush=True,
        )


if __name__ == "__main__":
    main()
