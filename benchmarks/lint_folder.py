"""Times `nxpatch lint` on a folder of manifests, against only parsing them with the same loader.

python benchmarks/lint_folder.py [--manifests 1000 10000]

Each manifest has a ConfigMap and a launch of its own. Times are CPU seconds in this process.
"""

import argparse
import tempfile
import time
from pathlib import Path

import yaml

from nxpatch.commands.lint import lint

IMAGE = "public.ecr.aws/neuron/pytorch-inference-vllm-neuronx:0.13.0-neuronx-py312-sdk2.28.0"
MANIFEST = """\
apiVersion: v1
kind: ConfigMap
metadata:
  name: llm-{n}
data:
  MODEL: org/model-{n}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: llm-{n}
spec:
  selector:
    matchLabels:
      app: llm-{n}
  template:
    metadata:
      labels:
        app: llm-{n}
    spec:
      nodeSelector:
        node.kubernetes.io/instance-type: inf2.24xlarge
      containers:
        - name: server
          image: {image}
          command: ["vllm", "serve", "$(MODEL)"]
          args:
            - --tensor-parallel-size={tp}
            - --max-model-len={length}
            - --max-num-seqs=4
            - --no-enable-prefix-caching
          envFrom:
            - configMapRef:
                name: llm-{n}
          env:
            - name: NEURON_COMPILED_ARTIFACTS
              value: /compiled/{n}
          ports:
            - containerPort: 8000
          resources:
            limits:
              aws.amazon.com/neuron: 1
"""


def timed(work):
    started = time.process_time()
    result = work()
    return time.process_time() - started, result


def parse(files, loader):
    return sum(len(list(yaml.load_all(file.read_text(), loader))) for file in files)


def measure(count):
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"llm-{n}.yaml") for n in range(count)]
        for n, file in enumerate(files):
            tp = 8 if n % 10 == 0 else 2
            file.write_text(MANIFEST.format(n=n, image=IMAGE, tp=tp, length=1024 + n))
        parsing, _ = timed(lambda: parse(files, yaml.SafeLoader))
        linting, report = timed(lambda: lint(paths=[folder], environ={}))
    errors = sum(finding.level == "error" for finding in report.findings)
    assert (len(report.details["launches"]), errors) == (count, -(-count // 10))
    print(
        f"{count:>6} manifests: parse {parsing:.2f} s, lint {linting:.2f} s, "
        f"{linting / parsing:.2f} times as long, {1000 * linting / count:.1f} ms each"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--manifests", type=int, nargs="+", default=[1000, 10_000])
    for count in parser.parse_args().manifests:
        measure(count)
