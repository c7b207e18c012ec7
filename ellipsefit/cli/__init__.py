"""The ``ellipsefit`` command. Each subcommand imports what it needs when it runs, so that ``--help`` is quick."""

import atexit
import errno
import gc
import io
import logging
import os
import signal
import sys
import warnings

import typer

from ellipsefit.cli import calibrate, convert, detect, evaluate, fit, label, plane, size, track, training
from ellipsefit.cli.options import format_error, print_warning
from ellipsefit.errors import EllipseFitError

# Write errors of files are wrapped in `EllipseFitError`, so these come from standard output.
STDOUT_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EPIPE)

app = typer.Typer(
    description="Find and measure ellipses in images.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    detect.detect,
    size.size,
    track.track,
    calibrate.calibrate,
    plane.plane,
    fit.fit,
    label.label,
    training.train,
    evaluate.evaluate,
    convert.convert,
    training.synth,
    convert.export,
):
    app.command()(command)


def _skip_final_garbage_collection() -> None:
    """Skip the collection at exit, a seventh of a short run. With torch loaded, its extensions would report leaks."""
    if "torch" not in sys.modules:
        gc.freeze()


def _run_command() -> None:
    """Run the command, and flush standard output so that a write error is raised here and not at exit."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print_warning(message)  # ty: ignore[invalid-assignment]
        try:
            app(prog_name="ellipsefit")
        finally:
            sys.stdout.flush()


def main() -> None:
    """Run the command line. An error that the user can correct is printed as one line, with exit status 1."""
    atexit.register(_skip_final_garbage_collection)
    os.environ.setdefault("OPENCV_LOG_LEVEL", "OFF")
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Results are UTF-8 in any locale, as they are in files.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    # Handle termination and hangup as Ctrl-C, which keeps finished results and removes temporary files.
    for signal_number in filter(None, (signal.SIGTERM, getattr(signal, "SIGHUP", None))):
        if signal.getsignal(signal_number) == signal.SIG_DFL:  # nohup sets SIG_IGN.
            signal.signal(signal_number, signal.default_int_handler)
    try:
        _run_command()
    except EllipseFitError as error:
        sys.exit(format_error(error))
    except OSError as error:
        if error.filename or error.errno not in STDOUT_ERRNOS:
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # The flush at exit must not fail again.
        sys.exit(
            1 if error.errno == errno.EPIPE else format_error(f"cannot write to standard output: {error.strerror}")
        )
