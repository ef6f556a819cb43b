"""`rxadk replay`."""

import logging
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from rxadk.app import App
from rxadk.cli._errors import CommandError
from rxadk.cli._load import load_app
from rxadk.cli._model_option import using_model
from rxadk.cli._tracing import TraceSvg, check_picture_path, draw
from rxadk.interop.internal import is_adks
from rxadk.tracing.internal import inert


def replay(
    recordings: Annotated[
        Path, typer.Argument(metavar="FILE_OR_FOLDER", help="From RecordingPlugin or --record.")
    ],
    target: Annotated[str, typer.Argument(metavar="FILE_OR_MODULE[:app]", help="An App, Runner or agent.")],
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="FIELD", help="A field that may differ. Can be repeated.")
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="As it was given to rxadk run.")] = None,
    trace: Annotated[bool, typer.Option("--trace", help="Draw a lane for each plugin.")] = False,
    trace_svg: TraceSvg = None,
    as_test: Annotated[bool, typer.Option("--pytest", help="Print a test that does this replay.")] = False,
) -> None:
    """Play recorded conversations through your app as it is now. Exits with 1 if any differs."""
    from rxadk.testing.internal import recordings_at

    files = recordings_at(recordings)
    if as_test:
        ignored = [*(ignore or ()), *(["request.model"] if model else ())]
        with redirect_stdout(sys.stderr):  # What the app prints must not get into the test.
            load_app(target)
        print(_pytest_text(recordings, target, ignored), end="")
        return
    if trace_svg and len(files) > 1:
        raise CommandError(f"--trace-svg draws one recording, and {recordings} has {len(files)}. Name one.")
    check_picture_path(trace_svg)
    app = load_app(target)
    if model and is_adks(app):
        raise CommandError("--model is for recordings of rxadk run. A google-adk app keeps its own models.")
    quiet, loggers = logging.NullHandler(), [logging.getLogger(name) for name in ("rxadk", "google_adk")]
    for logger in loggers:  # Recorded failures are no news.
        logger.addHandler(quiet)
    try:
        with using_model(app.root_agent, model, None):
            notes: dict[str, None] = {}
            same = [_replay_one(file, app, ignore or [], notes, trace, trace_svg) for file in files]
    finally:
        for logger in loggers:
            logger.removeHandler(quiet)
    subject = "recording is" if len(files) == 1 else "recordings are"
    _say("", *notes, f"{sum(same)} of {len(files)} {subject} the same.")
    raise typer.Exit(0 if all(same) else 1)


def _replay_one(
    file: Path, app: App, ignore: list[str], notes: dict[str, None], trace: bool, svg: Path | None
) -> bool:
    from rxadk.testing.internal import RecordingError, replay

    try:
        result = replay(file, app, ignore=ignore)
    except RecordingError as error:
        _say(f"UNREAD   {error}")
        return False
    differences = result.differences
    notes.update(dict.fromkeys(result.notes))
    runs = f"{result.run_count} run{'s' * (result.run_count != 1)}"
    if result.damaged_lines:
        runs += f", and {len(result.damaged_lines)} damaged and left out"
    _say(f"DIFFERS  {file} ({len(differences)} of {runs})" if differences else f"same     {file} ({runs})")
    if differences:
        _say(f"{differences[0]}\n")
    if trace or svg:
        draw(result.trace, _say if trace else None, svg)
    return not differences


def _pytest_text(recordings: Path, target: str, ignore: list[str]) -> str:
    """For a folder, each recording that is in it when pytest runs is a case."""
    ignored = f", ignore={ignore!r}" if ignore else ""
    imports = "from rxadk.cli import load_app\nfrom rxadk.testing import marbles\n"
    check = f"load_app({target!r}){ignored}).expect_same()\n"
    if not recordings.is_dir():
        return f"{imports}\n\ndef test_replay():\n    marbles.replay({recordings.as_posix()!r}, {check}"
    return (
        f"from pathlib import Path\n\nimport pytest\n{imports}\n"
        f"FILES = sorted(Path({recordings.as_posix()!r}).rglob('*.jsonl'))\n\n\n"
        "def test_there_are_recordings():\n    assert FILES\n\n\n"
        "@pytest.mark.parametrize('file', FILES, ids=str)\n"
        f"def test_replay(file):\n    marbles.replay(file, {check}"
    )


def _say(*lines: str) -> None:
    print(inert("\n".join(lines)), flush=True)
