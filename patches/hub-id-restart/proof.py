"""A model that is served by its Hub id must restart from its artifacts, and leave no copy."""

import os
import shutil

from nxpatch_cpu import Engine, Fault, Twin, new_folder

NAME = "nxpatch/twin"


def prove():
    main, tagged = Twin("llama"), Twin("llama", seed=1, rope_theta=500.0)
    fill_hub_cache({"main": main, "v2": tagged})
    for twin, name, flags in (
        (main, NAME, ()),
        (tagged, NAME, ("--revision", "v2")),
        (main, "", ()),
    ):
        artifacts, compiled = new_folder("artifacts"), set()
        for _ in range(2):
            os.chdir(new_folder("working"))
            engine = Engine(twin, *flags, name=name, artifacts=artifacts)
            compiled.add((artifacts / "model.pt").stat().st_mtime_ns)
            engine.add(twin.words(9), 6)
            engine.check()
        if len(compiled) > 1:
            raise Fault(f"{name or 'A local folder'} was compiled again at its second start.")
        if os.path.exists("local-models"):
            raise Fault("A copy of the model was left under local-models/.")
    return "A Hub id, a revision of it and a local folder each restarted with no compile."


def fill_hub_cache(twins):
    import huggingface_hub.constants
    import transformers.utils.hub
    from vllm.engine import arg_utils

    cache = new_folder("hub")
    huggingface_hub.constants.HF_HUB_CACHE = transformers.utils.hub.TRANSFORMERS_CACHE = str(cache)
    repository = cache / f"models--{NAME.replace('/', '--')}"
    (repository / "refs").mkdir(parents=True)
    for number, (revision, twin) in enumerate(twins.items(), 1):
        commit = str(number) * 40
        (repository / "refs" / revision).write_text(commit)
        shutil.copytree(twin.folder, repository / "snapshots" / commit)
    # A proof runs offline, where vLLM would swap the id for the folder. Online it does not.
    arg_utils.get_model_path = lambda model, revision=None: model
