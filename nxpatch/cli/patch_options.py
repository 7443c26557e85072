"""Options that the patch commands share."""

from __future__ import annotations

import sys
from argparse import ArgumentParser

from nxpatch.cli import options


def add_target_and_catalogue(parser: ArgumentParser) -> None:
    options.add_python(parser)
    parser.add_argument(
        "--patches",
        dest="patch_dirs",
        action="append",
        default=[],
        metavar="DIR",
        help="add a folder of your own patches to the catalogue; may be repeated",
    )


def add_diff_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--package", metavar="NAME", help="the package that a diff is for, if its paths do not say"
    )
    parser.add_argument("--sha256", metavar="HASH", help="what a diff's SHA-256 must be")


def add_change_options(parser: ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="show the diff and write nothing")
    parser.add_argument(
        "--force",
        action="store_true",
        help="overwrite edits made since a file was patched, and keep a copy of them",
    )


def tell(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
