"""Sets up the environment for the tests that run the real stack on a CPU.

    python scripts/cpu_environment.py TREES FOLDER

TREES holds AWS's source, which this script only looks at. FOLDER gets one venv for each SDK, with
what that SDK takes from PyPI (about 2.5 GB each). The last lines are the variables to export.
"""

from __future__ import annotations

import argparse
import importlib.metadata
import shlex
import subprocess
import sys
from pathlib import Path

# By vLLM release: the trees of its SDK, each with its package.
SDKS = {
    "0.13.0": (
        "wheel-0.8/neuronx_distributed_inference",
        "nxd-0.17/neuronx_distributed",
        "vllm-neuron-0.4.1/vllm_neuron",
    ),
    "0.16.0": (
        "wheel-0.9/neuronx_distributed_inference",
        "nxd-0.18/neuronx_distributed",
        "vllm-neuron-0.5.0/vllm_neuron",
    ),
}
TORCH = "torch==2.13.0"
TORCHVISION = "torchvision==0.24.0"
# That torchvision was built for another torch, and imports only without this module.
TORCHVISION_PTH = (
    "import sys, types; sys.modules['torchvision._meta_registrations'] = types.ModuleType('empty')"
)
# What NxD, NxDI and vLLM import beyond vLLM's own list.
EXTRAS = (
    "transformers==4.57.*",
    "accelerate",
    "boto3",
    "loguru",
    "numba",
    "pillow",
    "scipy",
    "tenacity",
)
# Of vLLM's list: these would bring another torch, and those serve only CUDA or several hosts.
WITHOUT_DEPENDENCIES = ("compressed-tensors", "xgrammar")
LEFT_OUT = ("flashinfer", "numba", "nvidia", "quack", "ray", "torch", "triton", "xformers")


def install(python: Path, *requirements: str) -> None:
    print("installing", *requirements[:4], "…", file=sys.stderr)
    subprocess.run([python, "-m", "pip", "install", "-q", *requirements], check=True, stdout=2)


def build(root: Path, vllm: str, torch: str) -> Path:
    python = root / "bin/python"
    subprocess.run([sys.executable, "-m", "venv", root], check=True)
    install(python, torch)
    install(python, "--no-deps", f"vllm=={vllm}", TORCHVISION)
    (info,) = root.glob("lib/*/site-packages/vllm-*.dist-info")
    info.with_name("torchvision-for-another-torch.pth").write_text(f"{TORCHVISION_PTH}\n")
    listed = importlib.metadata.Distribution.at(info).requires or []
    wanted = [line for line in listed if "extra ==" not in line and not line.startswith(LEFT_OUT)]
    alone = [line for line in wanted if line.startswith(WITHOUT_DEPENDENCIES)]
    install(python, "--no-deps", *alone)
    install(python, "--no-warn-conflicts", *EXTRAS, *(line for line in wanted if line not in alone))
    return python


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("trees", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--torch", default=TORCH, help="a CPU wheel of it is much smaller")
    arguments = parser.parse_args()
    trees = arguments.trees.absolute()
    pythons = []
    for vllm, packages in SDKS.items():
        if missing := [package for package in packages if not (trees / package).is_dir()]:
            print(f"skipping vLLM {vllm}: {trees} has no {missing[0]}", file=sys.stderr)
        else:
            pythons.append(
                build(arguments.folder.absolute() / f"deps-{vllm}", vllm, arguments.torch)
            )
    if not pythons:
        sys.exit(f"error: {trees} holds no whole SDK")
    print(f"export NXPATCH_TEST_TREES={shlex.quote(str(trees))}")
    print(f"export NXPATCH_TEST_VLLM_PYTHON={shlex.quote(str(pythons[0]))}")


if __name__ == "__main__":
    main()
