from __future__ import annotations

from argparse import ArgumentParser, Namespace

from nxpatch.cli import options
from nxpatch.commands.check import check
from nxpatch.report.errors import BadInput
from nxpatch.report.model import Report


def configure(parser: ArgumentParser) -> None:
    options.add_python(parser)
    options.add_listing(parser)
    parser.add_argument("--all", action="store_true", help="check every Neuron venv under /opt")
    parser.add_argument(
        "--search",
        action="append",
        default=[],
        metavar="DIR",
        help="check every Neuron venv under this folder instead; may be repeated",
    )
    options.add_instance(parser)
    parser.add_argument(
        "--require",
        action="append",
        default=[],
        metavar="PATCH",
        help="fail unless this patch (an id or a path) is intact and imported; may be repeated",
    )
    parser.add_argument("--lock", metavar="FILE", help="fail on any drift from this lock file")
    options.add_matrix(parser)
    options.add_catalogue(parser)
    options.add_verdict_options(parser)


def run(args: Namespace) -> Report:
    shared = {
        name: getattr(args, name)
        for name in ("instance", "require", "matrix", "ignore", "strict", "patch_dirs")
    }
    if not (args.all or args.search):
        return check(python=args.python, listing=args.listing, lock=args.lock, **shared)
    if any(value is not None for value in (args.python, args.listing, args.lock)):
        message = "--all finds its own targets, so it cannot go with --python, --from or --lock."
        raise BadInput("usage", "--all", message)
    from nxpatch.commands.check_all import check_all

    return check_all(search=args.search, **shared)
