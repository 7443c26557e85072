"""Runs in a target on the stand-ins: `serve_twin.py MODEL_TYPE FLAGS…` serves a twin."""

import json
import sys

if __name__ == "__main__":
    from nxpatch_cpu import Twin
    from nxpatch_cpu.engine import DEFAULT_FLAGS
    from vllm.entrypoints.cli.main import main

    twin = Twin(sys.argv[1])
    needed = json.dumps({"override_neuron_config": twin.family.neuron if twin.family else {}})
    sys.argv[:2] = [
        "vllm",
        "serve",
        str(twin.folder),
        *DEFAULT_FLAGS,
        "--additional-config",
        needed,
    ]
    main()
