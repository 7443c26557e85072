"""One launch in each format that lint reads. TP stands for its tensor parallel size."""

import json

IMAGE = "public.ecr.aws/neuron/pytorch-inference-vllm-neuronx:0.13.0-neuronx-py312-sdk2.28.0"
OPTIMUM = "x.example.com/huggingface-vllm-inference-neuronx:0.11.0-optimum0.4.5-neuronx-sdk2.26.1"
REST = "--max-model-len 2048 --max-num-seqs 1 --no-enable-prefix-caching"
KEYWORDS = "max_model_len=2048, max_num_seqs=1, enable_prefix_caching=False"
LISTED = ", ".join(f'"{word}"' for word in REST.split())
ONE_DEVICE = "resources: {limits: {aws.amazon.com/neuron: 1}}"
NODE = "nodeSelector: {node.kubernetes.io/instance-type: inf2.24xlarge}"

POD = f"""\
apiVersion: v1
kind: Pod
spec:
  {NODE}
  containers:
    - image: {IMAGE}
      {ONE_DEVICE}
"""
CONFIG_MAP = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: ours}\ndata:\n"

# These say all that is needed: the stack, and two cores.
COMPLETE = {
    "args.yaml": f"""{POD}\
      command: [vllm, serve, m, {LISTED}]
      args:
        - --tensor-parallel-size=TP
""",
    "script.yaml": f"""{POD}\
      env: [{{name: SHARDS, value: "TP"}}]
      command: [bash, -ec]
      args:
        - |
          echo "$(date) starting"
          exec vllm serve m {REST} \\
            --tensor-parallel-size $SHARDS
""",
    "env-from.yaml": f"""{CONFIG_MAP}  SHARDS: "TP"
---
{POD}\
      envFrom: [{{configMapRef: {{name: ours}}, prefix: MY_}}]
      args: [vllm, serve, m, {LISTED}, --tensor-parallel-size, $(MY_SHARDS)]
""",
    "mounted.yaml": f"""{CONFIG_MAP}\
  run.sh: vllm serve m {REST} --config /app/c.yaml
  c.yaml: "tensor-parallel-size: TP"
---
{POD}\
      command: [sh, /app/run.sh]
      volumeMounts: [{{name: v, mountPath: /app}}]
  volumes: [{{name: v, configMap: {{name: ours}}}}]
""",
    "kserve.yaml": f"""\
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata: {{name: ours}}
spec:
  containers:
    - {{image: "{IMAGE}", command: [vllm, serve, m, {LISTED}]}}
---
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
spec:
  predictor:
    {NODE}
    model:
      runtime: ours
      {ONE_DEVICE}
      args: [--tensor-parallel-size=TP]
""",
    "ray.yaml": f"""{CONFIG_MAP}\
  app.py: |
    import os
    from vllm import AsyncEngineArgs
    class Chat:
        def __init__(self, shards):
            AsyncEngineArgs(model="m", tensor_parallel_size=shards, {KEYWORDS})
    app = Chat.bind(int(os.getenv("SHARDS", "1")))
---
apiVersion: ray.io/v1
kind: RayService
spec:
  serveConfigV2: |
    applications:
      - import_path: app:app
        runtime_env: {{env_vars: {{SHARDS: "TP"}}}}
  rayClusterConfig:
    workerGroupSpecs:
      - template:
          spec:
            {NODE}
            containers: [{{image: "{IMAGE}", {ONE_DEVICE}}}]
""",
    "ai-on-eks.yaml": """\
model: m
modelParameters:
  maxModelLen: 2048
  maxNumSeqs: 1
  tensorParallelSize: TP
inference:
  accelerator: neuron
  framework: vllm
  modelServer:
    image: {repository: x.example.com/vllm-neuron-release-repo, tag: v0.9.1}
    deployment: {instanceType: inf2.24xlarge}
""",
    "production-stack.yaml": f"""\
servingEngineSpec:
  modelSpec:
    - repository: {IMAGE.partition(":")[0]}
      tag: {IMAGE.partition(":")[2]}
      modelURL: m
      requestGPU: 1
      requestGPUType: aws.amazon.com/neuron
      vllmConfig: {{maxModelLen: 2048, maxNumSeqs: 1, tensorParallelSize: TP}}
""",
    "compose.yaml": f"""\
x-base: &base
  image: {IMAGE}
  devices: [/dev/neuron0]
services:
  db: {{image: postgres}}
  llm:
    <<: *base
    command: vllm serve m {REST} --tensor-parallel-size ${{SHARDS:-TP}}
""",
    "task.json": f"""\
{{"containerDefinitions": [{{
  "image": "{IMAGE}",
  "linuxParameters": {{"devices": [{{"hostPath": "/dev/neuron0"}}]}},
  "command": ["vllm", "serve", "m", {LISTED},
    "--tensor-parallel-size", "TP"]
}}]}}
""",
    "endpoint.py": f"""\
from sagemaker.model import Model
env = {{"SM_ON_MODEL": "m", "SM_ON_BATCH_SIZE": "1"}}
env["SM_ON_TENSOR_PARALLEL_SIZE"] = str(TP)
Model(image_uri="{OPTIMUM}", env=env).deploy(instance_type="ml.inf2.8xlarge")
""",
    "sizes.yaml": f"""\
apiVersion: v1
kind: Pod
spec:
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              - {{key: node.kubernetes.io/instance-type, operator: In,
                  values: [inf2.xlarge, inf2.8xlarge]}}
  containers: [{{image: "{IMAGE}", args: [vllm, serve, m, {LISTED}, -tp, "TP"]}}]
""",
    "secret.yaml": f"""{POD}\
      envFrom: [{{secretRef: {{name: token}}}}]
      args: [vllm, serve, m, {LISTED}, -tp, "TP"]
""",
    "inline.yaml": f"""{POD}\
      command: [python, -c]
      args:
        - |
          from vllm import LLM
          LLM("m", {KEYWORDS}, tensor_parallel_size=TP)
""",
    "projected.yaml": f"""{CONFIG_MAP}\
  run.sh: |
    vllm serve m {REST} \\
      --tensor-parallel-size TP
---
{POD}\
      command: [/app/run.sh]
      volumeMounts: [{{name: v, mountPath: /app}}]
  volumes: [{{name: v, projected: {{sources: [{{configMap: {{name: ours}}}}]}}}}]
""",
    "by-format.yaml": f"""\
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata: {{name: chosen}}
spec:
  supportedModelFormats: [{{name: vLLM}}]
  containers: [{{image: "{IMAGE}", command: [vllm, serve, m, {LISTED}]}}]
---
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
spec:
  predictor:
    model: {{modelFormat: {{name: vllm}}, args: [-tp, "TP"], {ONE_DEVICE}}}
""",
    "own-kind.yaml": f"""\
apiVersion: example.com/v1
kind: Endpoint
spec:
  instanceType: ml.inf2.8xlarge
  worker: {{image: "{IMAGE}", args: [vllm, serve, m, {LISTED}, -tp, "TP"]}}
""",
    "release.yaml": """\
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
spec:
  values:
    modelParameters: {maxModelLen: 2048, tensorParallelSize: TP}
    inference:
      accelerator: neuron
      framework: ray-vllm
      modelServer: {image: {repository: x.example.com/ray-vllm, tag: 2.47.0-0.9.1}}
""",
    "ray-job.yaml": f"""\
apiVersion: ray.io/v1
kind: RayJob
spec:
  entrypoint: vllm serve m {REST} -tp TP
  rayClusterSpec:
    headGroupSpec: {{template: {{spec: {{containers: [{{image: "{IMAGE}", {ONE_DEVICE}}}]}}}}}}
""",
    "runtime.yaml": f"""\
services:
  llm:
    image: {IMAGE}
    environment: [AWS_NEURON_VISIBLE_DEVICES=3]
    command: vllm serve m {REST} -tp TP
""",
    "definitions.json": f"""\
[{{"image": "{IMAGE}", "command": ["vllm", "serve", "m", {LISTED}, "-tp", "TP"],
  "linuxParameters": {{"devices": [{{"hostPath": "/dev/neuron0"}}]}}}}]
""",
}

# These need the stack or the instance from outside.
PARTIAL = {
    "Dockerfile": f"""\
ARG BASE={IMAGE}
FROM $BASE AS base
ARG DEFAULT=TP
ENV SHARDS=$DEFAULT
FROM base
RUN <<EOF
CMD is not an instruction here
EOF
CMD vllm serve m {REST} \\
    --tensor-parallel-size $SHARDS
""",
    "vllm.service": f"[Service]\nEnvironment=N=TP\nExecStart=/bin/vllm serve m {REST} -tp ${{N}}\n",
    "serving.properties": (
        "option.rolling_batch=vllm\noption.model_id=m\noption.max_model_len=2048\n"
        "option.max_rolling_batch_size=1\noption.enable_prefix_caching=false\n"
        "option.model_loading_timeout=900\noption.tensor_parallel_degree = TP\n"
    ),
    "djl.env": (
        "OPTION_ROLLING_BATCH=vllm\nOPTION_MAX_MODEL_LEN=2048\nOPTION_ENABLE_PREFIX_CACHING=false\n"
        "OPTION_TENSOR_PARALLEL_DEGREE=TP\n"
    ),
    "offline.py": f"""\
import argparse
import vllm
def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--shards", type=int, default=TP)
    settings = dict({KEYWORDS})
    settings.update(tensor_parallel_size=parser.parse_args().shards)
    vllm.LLM("m", **settings)
""",
    "start.py": f"""\
import subprocess
N = TP
subprocess.run(f"vllm serve m {REST} -tp {{N}}".split())
""",
    "serve.ipynb": json.dumps(
        {
            "cells": [
                {"cell_type": "code", "source": ["%pip install vllm\n", "shards = TP"]},
                {"cell_type": "code", "source": [f"!vllm serve m {REST} \\\n", " -tp {shards}"]},
            ]
        },
        indent=1,
    ),
    "variables.Dockerfile": f"FROM {OPTIMUM}\nENV SM_ON_MODEL=m SM_ON_TENSOR_PARALLEL_SIZE=TP\n",
    "echo.Dockerfile": f"""\
FROM {IMAGE}
RUN echo '#!/bin/sh\\nvllm serve m {REST} -tp TP' > /run.sh && chmod +x /run.sh
CMD ["/run.sh"]
""",
    "printf.sh": f"printf '%s\\n' N=TP 'vllm serve m {REST} -tp $N' > run.sh; sh run.sh\n",
    "sagemaker.sh": "aws sagemaker create-model --primary-container '"
    + json.dumps({"Image": OPTIMUM, "Environment": {"SM_ON_TENSOR_PARALLEL_SIZE": "TP"}})
    + "'\n",
    "serve-config.yaml": """\
applications:
  - import_path: ray.serve.llm:build_openai_app
    args:
      llm_configs:
        - model_loading_config: {model_id: m}
          engine_kwargs: {block_size: 32, max_model_len: 2048, tensor_parallel_size: TP}
""",
    "classes.py": f"""\
from dataclasses import asdict, dataclass
from vllm import LLM, EngineArgs
class Sizes:
    SHARDS = TP
@dataclass
class Config:
    model: str = "m"
    shards: int = 1
for config in [Config(shards=Sizes.SHARDS).shards]:
    LLM(**asdict(EngineArgs(Config().model, tensor_parallel_size=config, {KEYWORDS})))
""",
    "chain.py": f"""\
from langchain_community.llms import VLLM
VLLM(model="m", top_k=1, tensor_parallel_size=TP, vllm_kwargs=dict({KEYWORDS}))
""",
    "written.ipynb": json.dumps(
        {
            "cells": [
                {"cell_type": "code", "source": f"%%writefile a.sh\nvllm serve m {REST} -tp $N"},
                {"cell_type": "code", "source": "print?\n!N=TP bash a.sh"},
            ]
        },
        indent=1,
    ),
    "apply.sh": f"""\
N=TP
kubectl apply -f - <<EOF
{POD}      args: [vllm, serve, m, {LISTED}, -tp, '$N', --port, '$PORT']
EOF
""",
}
