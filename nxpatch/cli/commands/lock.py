from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace

from nxpatch.cli import options
from nxpatch.commands.lock import DEFAULT_FILE, lock
from nxpatch.report.errors import BadInput
from nxpatch.report.model import Report


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", metavar="FILE", help=f"the lock file to write (default: {DEFAULT_FILE})"
    )
    options.add_python(parser)
    parser.add_argument(
        "--artifacts",
        action="append",
        default=[],
        metavar="DIR",
        help="lock this folder of compiled artifacts too; may be repeated",
    )


def run(args: Namespace) -> Report:
    file, output = args.file, None if args.output == "-" else args.output
    # Whoever types `lock --output x.lock` wants the lock there, not a line about it.
    if file is None and output and (args.format == "text" or output.endswith(".lock")):
        file, output, args.output = output, None, None
    file = DEFAULT_FILE if file is None else file
    if file == "-" or (output and os.path.abspath(output) == os.path.abspath(file)):
        raise BadInput("usage", "FILE", "The lock needs a file of its own, apart from the report.")
    return lock(file, python=args.python, artifacts=args.artifacts)
