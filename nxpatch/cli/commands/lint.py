from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import Any

from nxpatch.cli import options
from nxpatch.commands.lint import lint
from nxpatch.report.model import Report


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "words", nargs="*", metavar="COMMAND", help="the launch, after --; it is never run"
    )
    parser.add_argument(
        "--file", metavar="SCRIPT", help="a shell script or vLLM's YAML config; - is standard input"
    )
    options.add_python(parser)
    options.add_listing(parser)
    options.add_instance(parser)
    options.add_matrix(parser)
    options.add_catalogue(parser)
    options.add_verdict_options(parser)


def keywords(args: Namespace) -> dict[str, Any]:
    """`rehearse` takes the same options, and passes them on in the same way."""
    return {
        "command": args.words,
        "file": args.file,
        "python": args.python,
        "listing": args.listing,
        "instance": args.instance,
        "matrix": args.matrix,
        "ignore": args.ignore,
        "strict": args.strict,
        "patch_dirs": args.patch_dirs,
    }


def run(args: Namespace) -> Report:
    return lint(**keywords(args))
