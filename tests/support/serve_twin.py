"""Runs in a target on the stand-ins: `serve_twin.py MODEL_TYPE FLAGS…` serves a twin.

A model's folder in place of its type is served as it is.
"""

import json
import os
import sys

if __name__ == "__main__":
    from nxpatch_cpu import Twin
    from nxpatch_cpu.engine import DEFAULT_FLAGS
    from vllm.entrypoints.cli.main import main

    twin = None if os.path.isabs(sys.argv[1]) else Twin(sys.argv[1])
    needed = {"override_neuron_config": twin.family.neuron if twin and twin.family else {}}
    model = str(twin.folder) if twin else sys.argv[1]
    sys.argv[:2] = ["vllm", "serve", model, *DEFAULT_FLAGS]
    sys.argv[3:3] = ["--additional-config", json.dumps(needed)]
    main()
