"""Lints launches in this process, and lays out folders of compiled artifacts."""

import json

from nxpatch.operations.lint import lint
from nxpatch.target.artifacts import STAMP, Stamp

SDK_2_28 = {
    "vllm": "0.13.0",
    "vllm-neuron": "0.4.1",
    "neuronx-distributed-inference": "0.8.16251+f3ca5575",
    "neuronx-cc": "2.23.6484.0+3b612583",
}
SOUND = "-tp 2 --max-model-len 2048 --max-num-seqs 4 --no-enable-prefix-caching"


def write_listing(folder, packages=SDK_2_28):
    listing = folder / "listing.txt"
    listing.write_text("".join(f"{name}=={version}\n" for name, version in packages.items()))
    return listing


def lint_text(folder, text, packages=SDK_2_28, instance="inf2.8xlarge", name="serve.sh", **options):
    script = folder / name
    script.write_bytes(text.encode())
    options.setdefault("environ", {})
    return lint(file=script, listing=write_listing(folder, packages), instance=instance, **options)


def blamed(report, *levels):
    return {one.subject for one in report.findings if one.level in (levels or ("error",))}


def ids(report):
    return {finding.id for finding in report.findings}


def corrected(report):
    return report.details["launches"][0]["corrected"]


def write_artifacts(folder, *, finished=True, stamped=True, tiny=False):
    """Compiled on inf2 with SDK 2.28, for the sizes in SOUND."""
    folder.mkdir()
    config = {
        "batch_size": 4,
        "tkg_batch_size": 4,
        "tp_degree": 2,
        "logical_nc_config": 1,
        "seq_len": 2048,
        "is_prefix_caching": False,
        "quantize_clamp_bound": float("inf"),
    }
    document = {"model_type": "llama", "neuron_config": config}
    (folder / "neuron_config.json").write_text(json.dumps(document))
    if finished:
        (folder / "model.pt").write_bytes(b"graph")
    if stamped:
        stamp = Stamp(
            nxpatch="0.1.0",
            model="org/m",
            tiny=tiny,
            instance="inf2.8xlarge",
            target="inf2",
            lnc=1,
            tp_degree=2,
            batch_size=4,
            max_model_len=2048,
            buckets={},
            packages=SDK_2_28,
            patches={},
        )
        (folder / STAMP).write_text(stamp.to_json())
    return folder
