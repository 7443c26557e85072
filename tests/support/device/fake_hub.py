"""A huggingface_hub whose hub is the folder FAKE_HUB."""

import os
import shutil
from pathlib import Path


def snapshot_download(repository, allow_patterns, ignore_patterns):
    source = Path(os.environ["FAKE_HUB"], repository)
    if not source.exists():
        raise OSError(f"404 Client Error. Repository Not Found: {repository}")
    cached = Path(os.environ["HF_HUB_CACHE"], "models--" + repository.replace("/", "--"))
    snapshot = cached / "snapshots/abc123"
    for folder in (snapshot, cached / "refs"):
        folder.mkdir(parents=True, exist_ok=True)
    (cached / "refs/main").write_text(snapshot.name)
    for name in allow_patterns or os.listdir(source):
        shutil.copy(source / name, snapshot)
    return str(snapshot)
