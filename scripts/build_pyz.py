"""Builds the wheel and nxpatch.pyz, a single file that runs on a bare Python 3.10 or newer."""

from __future__ import annotations

import argparse
import compileall
import py_compile
import re
import shutil
import subprocess
import sys
import tempfile
import zipapp
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]

# zipapp's own entry point would drop the exit code.
ENTRY_POINT = """\
import sys

if sys.version_info < (3, 10):
    sys.stderr.write("nxpatch needs Python 3.10 or newer to run it. Its target may be older.\\n")
    sys.exit(3)

from nxpatch.cli.main import main

sys.exit(main())
"""


def build(folder: Path) -> list[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        stage = Path(scratch, "stage")
        _pip("wheel", "--no-deps", "--wheel-dir", scratch, str(PROJECT))
        (wheel,) = Path(scratch).glob("*.whl")
        # pip reads markers for the Python that runs it, so 3.10's extra need is named here.
        oldest = ["--python-version", "3.10", "--only-binary", ":all:"]
        _pip("install", "--no-compile", "--target", str(stage), *oldest, str(wheel), "tomli")
        _drop_what_a_zip_cannot_run(stage)
        # A zip cannot cache bytecode. Other Pythons pass this over and read the source.
        compileall.compile_dir(
            stage,
            quiet=1,
            legacy=True,
            stripdir=str(stage),
            rx=re.compile("/(patches|payloads)/"),
            invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH,
        )
        (stage / "__main__.py").write_text(ENTRY_POINT)
        folder.mkdir(parents=True, exist_ok=True)
        archive = folder / "nxpatch.pyz"
        zipapp.create_archive(stage, archive, interpreter="/usr/bin/env python3", compressed=True)
        archive.chmod(0o755)
        return [Path(shutil.copy(wheel, folder)), archive]


def _pip(*words: str) -> None:
    subprocess.run([sys.executable, "-m", "pip", *words, "--quiet"], check=True)


def _drop_what_a_zip_cannot_run(stage: Path) -> None:
    shutil.rmtree(stage / "bin", ignore_errors=True)
    # Each extension module here only speeds up Python code that ships beside it.
    for path in [*stage.rglob("*.so"), *stage.glob("*.dist-info/direct_url.json")]:
        path.unlink()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=PROJECT / "dist")
    print(*build(parser.parse_args().folder), sep="\n")
