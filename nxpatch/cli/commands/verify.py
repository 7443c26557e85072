from __future__ import annotations

from argparse import ArgumentParser, Namespace

from nxpatch.cli import options
from nxpatch.operations.verify import verify
from nxpatch.report.model import Report


def configure(parser: ArgumentParser) -> None:
    options.add_python(parser)
    parser.add_argument("--level", choices=("host",), default="host")
    parser.add_argument("--url")
    parser.add_argument("--model")
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--min-speedup", type=float)
    parser.add_argument("--timeout", type=float)
    parser.add_argument("--logs")


def run(args: Namespace) -> Report:
    return verify(
        python=args.python,
        level=args.level,
        url=args.url,
        model=args.model,
        batch_size=args.batch_size,
        min_speedup=args.min_speedup,
        timeout=args.timeout,
        logs=args.logs,
    )
