from __future__ import annotations

from argparse import ArgumentParser, Namespace

from nxpatch.cli import options
from nxpatch.commands.new import new
from nxpatch.report.model import Report


def configure(parser: ArgumentParser) -> None:
    parser.description = (
        "Turn your own edits to an installed package into a patch folder. If you have not edited "
        "yet, run it once now, and again afterwards."
    )
    parser.add_argument("id", metavar="ID", help="the new patch's id, and its folder's name")
    parser.add_argument("--package", required=True, metavar="NAME", help="the edited package")
    options.add_python(parser)
    parser.add_argument("--into", metavar="DIR", help="where to make the folder (default: here)")
    parser.add_argument(
        "--original",
        action="append",
        default=[],
        metavar="PATH",
        help="the wheel, or a folder or file, with the unedited code; may be repeated",
    )
    parser.add_argument(
        "--only",
        action="append",
        default=[],
        metavar="PATH",
        help="take only this file or folder, such as pkg/module.py; may be repeated",
    )
    parser.add_argument("--summary", metavar="TEXT", help="one line on what the patch does")


def run(args: Namespace) -> Report:
    return new(
        args.id,
        package=args.package,
        python=args.python,
        into=args.into,
        originals=args.original,
        only=args.only,
        summary=args.summary,
        progress=options.tell,
    )
