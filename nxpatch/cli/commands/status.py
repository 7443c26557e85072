from __future__ import annotations

from argparse import ArgumentParser, Namespace

from nxpatch.cli import options
from nxpatch.commands.status import status
from nxpatch.report.model import Report


def configure(parser: ArgumentParser) -> None:
    options.add_target_and_catalogue(parser)


def run(args: Namespace) -> Report:
    return status(python=args.python, patch_dirs=args.patch_dirs)
