from __future__ import annotations

from argparse import ArgumentParser, Namespace

from nxpatch.cli import options
from nxpatch.commands.show import show
from nxpatch.report.model import Report


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "patch", metavar="PATCH", help="an id, a patch folder, a diff file or a URL"
    )
    options.add_target_and_catalogue(parser)
    options.add_diff_options(parser)


def run(args: Namespace) -> Report:
    return show(
        args.patch,
        python=args.python,
        package=args.package,
        sha256=args.sha256,
        patch_dirs=args.patch_dirs,
    )
