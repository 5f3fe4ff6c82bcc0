"""Progress reporting and cancellation.

Long computations run inside `track_progress`, which sends `ProgressEvent`s to a callback. A front end
supplies the callback with `report_progress`, and cancels the computation by raising `CancelledError` in it.
The callback belongs to the calling thread's context, so concurrent computations are independent.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple

from ratewright.core.display import escape_control_characters

if TYPE_CHECKING:
    from rich.console import Console

DISPLAY_DELAY_SECONDS = 2.0  # A task that finishes sooner prints nothing.
TERMINAL_INTERVAL_SECONDS = 0.2
LOG_INTERVAL_SECONDS = 10.0


class CancelledError(BaseException):
    """Raised by a progress callback to stop the computation.

    Like KeyboardInterrupt it is not an Exception, so handlers that recover from a failed fit do not catch it.
    """


class ProgressEvent(NamedTuple):
    """The state of the innermost running task.

    Attributes
    ----------
    tasks : tuple of str
        The names of the running tasks, outermost first, such as ("Cross-validating", "Fitting").
        It is empty for a pass over the rows outside any task.
    status : str
        The innermost task's latest status, such as "iteration 3". It is empty when the task starts.
    elapsed_seconds : float
        The time since the innermost task started.
    is_finished : bool
        Whether this is the task's last event, which is also sent after an error or a cancellation.
    """

    tasks: tuple[str, ...]
    status: str
    elapsed_seconds: float
    is_finished: bool


ProgressCallback = Callable[[ProgressEvent], None]


@dataclass
class _Task:
    callback: ProgressCallback
    names: tuple[str, ...]
    start_time: float
    status: str = ""

    def send_event(self, is_finished: bool = False) -> None:
        self.callback(ProgressEvent(self.names, self.status, monotonic() - self.start_time, is_finished))

    def set_status(self, status: str) -> None:
        self.status = status
        self.send_event()


_current_task: ContextVar[_Task | None] = ContextVar("current_task", default=None)


@contextmanager
def report_progress(callback: ProgressCallback) -> Iterator[None]:
    """Send the progress of this block's computations to `callback`, in place of the default display.

    The callback runs on the calling thread: when a task starts, changes status or finishes, and before each
    partition of a pass over the rows. It should return quickly, or raise `CancelledError`.

    Examples
    --------
    >>> with report_progress(lambda event: print(event.tasks, repr(event.status), event.is_finished)):
    ...     with track_progress("Fitting") as set_status:
    ...         set_status("iteration 1")
    ('Fitting',) '' False
    ('Fitting',) 'iteration 1' False
    ('Fitting',) 'iteration 1' True
    """
    token = _current_task.set(_Task(callback, (), monotonic()))
    try:
        yield
    finally:
        _current_task.reset(token)


@contextmanager
def track_progress(name: str, *, is_leaf: bool = False) -> Iterator[Callable[[str], None]]:
    """Run a task called `name`, and yield the function that sets its status.

    A generator must set `is_leaf`, so that the task does not become the parent of its consumer's tasks.
    """
    parent = _current_task.get() or _Task(ProgressDisplay(), (), 0.0)
    task = _Task(parent.callback, (*parent.names, name), monotonic())
    token = None if is_leaf else _current_task.set(task)
    try:
        task.send_event()
        yield task.set_status
    finally:
        if token:
            _current_task.reset(token)
        with suppress(CancelledError):  # The task has no work left to cancel.
            task.send_event(is_finished=True)


def check_cancelled() -> None:
    """Repeat the current task's event, so that the callback can raise `CancelledError`."""
    if task := _current_task.get():
        task.send_event()


@dataclass
class ProgressDisplay:
    """The default callback, which shows the outermost task.

    A terminal or notebook gets one line that is overwritten and finally erased. A log gets a line at
    intervals. rich is imported when the first line is shown.
    """

    _next_display_seconds: float = 0.0
    _console: "Console | None" = None

    def __call__(self, event: ProgressEvent) -> None:
        """Show `event` if a line is due."""
        if len(event.tasks) > 1:
            return
        if event.is_finished:
            if self._console and self._console.is_terminal:
                _print_line(self._console, "")
        elif event.elapsed_seconds >= max(DISPLAY_DELAY_SECONDS, self._next_display_seconds):
            self._console = self._console or _create_console()
            title = f"{event.tasks[0]} ({event.elapsed_seconds:.0f} s)"
            _print_line(self._console, f"{title}: {event.status}" if event.status else title)
            interval = TERMINAL_INTERVAL_SECONDS if self._console.is_terminal else LOG_INTERVAL_SECONDS
            self._next_display_seconds = event.elapsed_seconds + interval


def _create_console() -> "Console":
    from rich.console import Console

    # A notebook honours carriage returns, and leaves a red box wherever stderr was used.
    is_notebook = "ipykernel" in sys.modules
    return Console(stderr=not is_notebook, force_terminal=is_notebook or None, force_jupyter=False)


def _print_line(console: "Console", line: str) -> None:
    from rich.text import Text

    text = Text(escape_control_characters(line))  # Unlike a str, a Text is not parsed as markup.
    text.truncate(console.width - 1, overflow="crop", pad=console.is_terminal)
    console.print(text, end="\r" if console.is_terminal else "\n", soft_wrap=True)
