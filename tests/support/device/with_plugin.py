"""Takes a vLLM command through the real parser and vllm-neuron's real loader, short of serving.

Arguments: a folder for vllm-neuron to compile into, then the words from "serve" on. It loads
NEURON_COMPILED_ARTIFACTS first, and then compiles into that folder.
"""

import copy
import logging
import os
import sys

import vllm.platforms
from vllm_neuron.platform import NeuronPlatform

vllm.platforms.current_platform = NeuronPlatform()


def main(fresh, *words):
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    parser = FlexibleArgumentParser()
    ServeSubcommand().subparser_init(parser.add_subparsers(dest="subparser"))
    args = parser.parse_args(list(words))
    args.model = args.model_tag
    config = AsyncEngineArgs.from_cli_args(args).create_engine_config()

    import no_compiler  # noqa: F401
    from vllm_neuron.worker import neuronx_distributed_model_loader as loader

    loader.logger.addHandler(logging.StreamHandler(sys.stdout))
    loader.LogitsProcessor = lambda *_, **__: None  # it wants a running engine
    for folder in (os.environ["NEURON_COMPILED_ARTIFACTS"], fresh):
        os.environ["NEURON_COMPILED_ARTIFACTS"] = folder
        loader.get_neuron_model(
            config.model_config,
            config.cache_config,
            config.parallel_config,
            config.scheduler_config,
            lora_serving_config=None,
            additional_config=copy.deepcopy(config.additional_config),
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
