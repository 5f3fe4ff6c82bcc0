"""The command line: thin commands over the Python interface. They load it only when they run."""

import atexit
import errno
import gc
import os
import stat
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from cyclopts import App, Parameter

from ratewright import __version__
from ratewright.cli.output import print_message
from ratewright.core.errors import FitWarning, RatewrightError

_SIGPIPE_EXIT_STATUS = 141  # As a shell reports it: 128 + SIGPIPE.
# Each command, in the order of the help, and the module that defines it.
_COMMANDS = {
    "demo": "demo",
    "fit": "fit",
    "predict": "predict",
    "compare": "compare",
    "step": "fit",
    "auto": "fit",
    "report": "report",
    "tariff": "tariff",
    "run": "run",
}


def _format_default(value: Any) -> Any:
    """Return a default as the help shows it. None hides it."""
    return None if value is None or isinstance(value, bool | tuple) else str(value)


def _build_app(tokens: Sequence[str]) -> App:
    """Return the application. If `tokens` start with a command, import only that one, to start faster."""
    app = App(
        name="ratewright",
        help="Insurance pricing with generalized linear models, from policy file to tariff.",
        version=__version__,
        default_parameter=Parameter(negative=(), consume_multiple=False, show_default=_format_default),
        help_format="plaintext",
        result_action="return_none",
    )
    for index, name in enumerate([word for word in tokens[:1] if word in _COMMANDS] or _COMMANDS):
        app.command(getattr(import_module(f"ratewright.cli.{_COMMANDS[name]}"), name), sort_key=index)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. A RatewrightError gives one message and the exit status 1."""
    tokens = sys.argv[1:] if arguments is None else list(arguments)
    if arguments is None:
        # As the main program, collect garbage rarely: scanning the libraries' objects takes 25% of the time.
        gc.set_threshold(1_000_000)
        atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # A Windows code page cannot encode every level.
            stream.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", FitWarning)
            warnings.showwarning = lambda message, *_, **__: print_message(f"Warning: {message}")
            _build_app(tokens)(tokens)
    except RatewrightError as error:
        print_message(f"Error: {error}")
        sys.exit(1)
    except OSError as error:
        if not _is_closed_pipe(error):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(_SIGPIPE_EXIT_STATUS)


def _is_closed_pipe(error: OSError) -> bool:
    """Return whether the reader of standard output, such as head, has closed it. Windows reports EINVAL."""
    if sys.platform == "win32" and error.errno == errno.EINVAL:
        return error.filename is None and stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)
    return isinstance(error, BrokenPipeError)
