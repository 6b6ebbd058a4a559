"""Print messages and progress to stderr, and results to stdout. All text is escaped on its way."""

import logging
import re
import sys
import time
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.text import Text

from tribe.core.errors import TribeWarning
from tribe.core.progress import Progress
from tribe.core.text import printable

LOG_INTERVAL = 5.0  # seconds between progress lines in a log
STAGES = {
    "speech": "Recognising speech",
    "text": "Extracting text features",
    "audio": "Extracting audio features",
    "video": "Extracting video features",
    "predict": "Predicting",
    "explain": "Taking out seconds and words",
    "fit": "Fitting",
}
_MAX_REPEATS = 3

_repeat_counts: list[Counter[str]] = []
stderr = Console(stderr=True, highlight=False, soft_wrap=True)


def say(message: str) -> None:
    stderr.print(Text(printable(message)))  # as Text, so that brackets in file names are not read as markup


def say_traceback(text: str) -> None:
    for line in text.rstrip("\n").split("\n"):
        say(line)


def say_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print a table whose first column is aligned left and whose other columns are aligned right."""
    header, *rows = ([printable(cell) for cell in row] for row in (header, *rows))
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows) if rows else ():
        cells = [row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]
        stderr.print(Text("  " + "   ".join(cells), "bold" if row is header else ""))


def warning(message: str) -> None:
    if _should_show(message):
        stderr.print(Text.assemble(("warning: ", "bold yellow"), printable(message)))


def error(message: str) -> None:
    if _should_show(message):
        stderr.print(Text.assemble(("error: ", "bold red"), printable(message)))


def kind_of(message: str) -> str:
    """Return a message without its file names and numbers, so that messages of one kind compare equal."""
    return re.sub(r"\d[\d,.]*|\S*[/\\]\S*", "", re.sub(r"^.*?\.\w+: ", "", message))


@contextmanager
def limit_repeats() -> Iterator[None]:
    """Show only the first few warnings and errors of each kind. A run's manifest lists them all."""
    _repeat_counts.append(Counter())
    try:
        yield
    finally:
        _repeat_counts.pop()


def _should_show(message: str) -> bool:
    for counts in _repeat_counts:
        counts[kind_of(message)] += 1
    return all(counts[kind_of(message)] <= _MAX_REPEATS for counts in _repeat_counts)


def print_facts(facts: Mapping[str, object]) -> None:
    """Print names and values in two columns."""
    out, width = Console(highlight=False, soft_wrap=True), max(map(len, facts)) + 2
    for name, value in facts.items():
        out.print(Text.assemble((printable(name).ljust(width), "bold"), printable(str(value))))


@contextmanager
def warnings_as_lines() -> Iterator[None]:
    """Show each TribeWarning as one plain line, without its source location."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", TribeWarning)
        show_others = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *where: Any) -> None:
            if issubclass(category, TribeWarning):
                warning(str(message))
            else:
                show_others(printable(str(message)), category, *where)

        warnings.showwarning = show  # type: ignore[assignment]
        yield


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextmanager
def notices_as_lines() -> Iterator[None]:
    """Show what the engine logs for users, such as that it is compiling kernels."""
    log, handler = logging.getLogger("tribe"), _Notices()
    level = log.level
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


@contextmanager
def show_progress(label: str | None = None, *, writing: str = "") -> Iterator[Progress]:
    """Yield a `Progress` that shows a bar on a terminal, and elsewhere logs a line every few seconds.

    With a `label`, a spinner shows from the start. `writing` names the file for the stage `write`.
    """
    labels, last_logged = STAGES | {"write": f"Writing {printable(writing)}"}, time.monotonic()

    def log(stage: str, done: int, total: int) -> None:
        nonlocal last_logged
        if total and time.monotonic() - last_logged >= LOG_INTERVAL:
            say(f"{labels[stage]}: {done} of {total}")
            last_logged = time.monotonic()

    if not sys.stderr.isatty():
        yield log
        return

    from rich import progress as bars

    bar = bars.Progress(
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(),
        console=stderr,
        transient=True,
    )
    tasks = {label: bar.add_task(printable(label), total=None)} if label else {}

    def draw(stage: str, done: int, total: int) -> None:
        if stage not in tasks:
            for earlier in list(tasks):
                bar.remove_task(tasks.pop(earlier))
            tasks[stage] = bar.add_task(labels[stage], total=None)
            bar.start()  # not sooner, so that the download of the weights can show its own bar
        bar.update(tasks[stage], completed=done, total=total or None)

    try:
        if label:
            bar.start()
        yield draw
    finally:
        bar.stop()
