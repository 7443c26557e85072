"""What lint knows beside the launch itself: the stack, the model and the compiled artifacts."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from nxpatch.environment.artifacts import Artifacts
from nxpatch.environment.instances import Instance
from nxpatch.environment.stack import Stack
from nxpatch.launch.words import Unknown

NO_INSTANCE = Unknown("the instance type is not known")

_BILLIONS = re.compile(r"(?<![a-z\d.])(?:(\d{1,3})x)?(\d{1,4}(?:\.\d)?)b(?![a-z\d])")
_BYTES_A_WEIGHT = 2


@dataclass
class ModelKind:
    type: str  # model_type in config.json
    names: list[str]  # patterns for the name or path, in lower case with "-" for "_"
    image_to_text: bool = False


@dataclass(frozen=True)
class Checkpoint:
    """What a local model folder holds."""

    model_type: str = ""
    weights_gib: float | None = None


@dataclass(frozen=True)
class Surroundings:
    """What lint has read from outside the launch itself."""

    stack: Stack
    instance: Instance | None = None
    patches: Sequence[str] | None = None  # those applied; None for a listing
    artifacts: Artifacts | Unknown | None = None
    checkpoint: Checkpoint = Checkpoint()
    target_option: str = ""  # what a hint needs to name the target
    model_kinds: Sequence[ModelKind] = field(default_factory=list)

    def version(self, package: str) -> str | Unknown | None:
        if self.stack.lacks(package):
            return None
        return self.stack.version(package) or Unknown(f"{package} is not listed")

    def about_instance(self, name: str) -> Any:
        if self.instance is None:
            return NO_INSTANCE
        size_unknown = Unknown(f"the size of {self.instance.name} is not known")
        return getattr(self.instance, name) or size_unknown

    def model_type(self, model: str | Unknown | None) -> str | Unknown | None:
        """From the model's folder, its name or its artifacts, in that order."""
        name = model.lower().replace("_", "-") if isinstance(model, str) else ""
        named = (
            kind.type
            for kind in self.model_kinds
            if any(fnmatch.fnmatchcase(name, pattern) for pattern in kind.names)
        )
        saved = self.artifacts.model_type if isinstance(self.artifacts, Artifacts) else ""
        if found := self.checkpoint.model_type or next(named, saved):
            return found
        if name.startswith(("/", ".", "~")):
            return Unknown("the model's config.json is not here")
        return model if isinstance(model, Unknown) else None

    def weights_gib(self, model: object) -> int | None:
        """From the files, or estimated from a size such as 8B in the name."""
        if self.checkpoint.weights_gib:
            return round(self.checkpoint.weights_gib)
        size = _BILLIONS.search(model.lower()) if isinstance(model, str) else None
        if size is None:
            return None
        return round(int(size[1] or 1) * float(size[2]) * 1e9 * _BYTES_A_WEIGHT / (1 << 30))

    def about_artifacts(self) -> dict[str, Any] | Unknown | None:
        found = self.artifacts
        if not isinstance(found, Artifacts):
            return found
        if not found.exists:
            return {"state": "absent"}
        if not found.finished:
            lacks = f"It lacks {' and '.join(found.missing)}."
            state = "unreadable" if found.problem else "unfinished"
            return {"state": state, "problem": found.problem or lacks}
        saved = {
            **found.text,
            "batch": found.text.get("tkg_batch_size") or found.text.get("batch_size"),
            "lnc": found.text.get("logical_nc_config") or found.text.get("logical_neuron_cores"),
            "model_type": found.model_type or None,
        }
        unstamped = Unknown(found.problem.rstrip(".") or "the artifacts have no nxpatch stamp")
        stamp = vars(found.stamp) if found.stamp else unstamped
        return {"state": "finished", "saved": saved, "stamp": stamp}
