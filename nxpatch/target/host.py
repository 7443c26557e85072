"""Reads the machine from local files. It never asks the instance metadata service."""

from __future__ import annotations

import re
from pathlib import Path

from nxpatch.target.environment import Host

_AMAZON_PCI_VENDOR = "0x1d0f"
_PCI_FAMILIES = {"0x7264": "inf2", "0x7164": "trn1", "0x7364": "trn2"}
_NEURON_INSTANCE = re.compile(r"(inf|trn)\d\w*(\.\w+)?")


def read_host(root: Path = Path("/"), instance: str = "") -> Host:
    """`instance` overrides what the files say, as on a bake host that builds for another type."""
    memory = re.search(r"MemTotal:\s+(\d+) kB", _text(root / "proc/meminfo"))
    return Host(
        instance=instance or _instance(root),
        devices=len(list(root.glob("dev/neuron[0-9]*"))),
        loaded_driver=_text(root / "sys/module/neuron/version"),
        memory_gib=int(memory[1]) / (1 << 20) if memory else None,
    )


def _instance(root: Path) -> str:
    for name in (
        "sys/class/dmi/id/product_name",
        "sys/devices/virtual/neuron_device/neuron0/info/architecture/instance_type",
    ):
        if match := _NEURON_INSTANCE.fullmatch(_text(root / name).lower()):
            return match[0]
    for device in root.glob("sys/bus/pci/devices/*"):
        family = _PCI_FAMILIES.get(_text(device / "device"))
        if family and _text(device / "vendor") == _AMAZON_PCI_VENDOR:
            return family
    return ""


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
