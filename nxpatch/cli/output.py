"""Renders a report in the format that was asked for, and sends it where it was asked for."""

from __future__ import annotations

import argparse
import contextlib
import io
import os
import sys
from collections.abc import Sequence
from typing import TextIO

from nxpatch.report.errors import BadInput
from nxpatch.report.json import render_json
from nxpatch.report.model import Report
from nxpatch.report.text import WIDTH, render_text


def help_formatter(prog: str) -> argparse.HelpFormatter:
    return argparse.HelpFormatter(prog, width=WIDTH)


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("report")
    group.add_argument(
        "--format", choices=("text", "json", "junit"), default="text", help="default: text"
    )
    group.add_argument("--output", metavar="FILE", help="write the report to this file")


def requested_in(words: Sequence[str]) -> argparse.Namespace:
    """The report options alone, so that even a usage error comes in the right format."""
    parser = argparse.ArgumentParser(
        add_help=False, allow_abbrev=False, exit_on_error=False, formatter_class=help_formatter
    )
    add_options(parser)
    try:
        return parser.parse_known_args(words)[0]
    except argparse.ArgumentError:
        return parser.parse_args([])


def check_writable(args: argparse.Namespace) -> None:
    """Fail before the work is done, not after an hour's compile."""
    path = args.output
    if path in (None, "-"):
        return
    folder = os.path.dirname(path) or "."
    place = path if os.path.exists(path) else folder
    if not path or os.path.isdir(path) or not (os.path.isdir(folder) and os.access(place, os.W_OK)):
        args.output = None
        raise BadInput("output.unwritable", "--output", f"Cannot write to {path!r}.")


def deliver(report: Report, args: argparse.Namespace) -> int:
    """Returns the exit code."""
    if args.output in (None, "-"):
        stream = sys.stderr if report.bad_input and args.format == "text" else sys.stdout
        _write(stream, _render(report, args.format, colour=_wants_colour(stream)))
        return report.exit_code
    _write(sys.stderr, render_text(report, colour=_wants_colour(sys.stderr)))
    try:
        with open(args.output, "w", encoding="utf-8") as file:
            file.write(_render(report, args.format, colour=False))
    except OSError as error:
        _write(sys.stderr, f"error   Cannot write to {args.output!r}: {error.strerror}.\n")
        return report.exit_code or 2
    return report.exit_code


def _render(report: Report, format: str, *, colour: bool) -> str:
    if format == "json":
        return render_json(report)
    if format == "junit":
        from nxpatch.report.junit import render_junit

        return render_junit(report)
    return render_text(report, colour=colour)


def _wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _write(stream: TextIO, text: str) -> None:
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    try:
        stream.write(text)
        stream.flush()
    except BrokenPipeError:
        # `nxpatch show | head` is no failure, and Python must not flush again at exit.
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
