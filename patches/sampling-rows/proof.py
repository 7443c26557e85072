"""Overlapping requests must each be sampled by their own temperature, top-k and top-p."""

from nxpatch_cpu import PREFIX_CACHING, Engine, Fault, Twin

HOT = {"temperature": 5.0}
SETTINGS = (HOT, {}, {**HOT, "top_k": 2}, {}, HOT, {"temperature": 0.05, "top_p": 0.5})


def prove():
    import torch

    twin = Twin("llama")
    count = 0
    for flags in ((), PREFIX_CACHING):
        engine = Engine(twin, *flags)
        # The warm-up call has no request.
        if engine.runner.get_nxd_sampling_params(torch.ones(1, 1)).shape != (1, 3):
            raise Fault("The warm-up call gets no row of sampling settings.")
        for seed, settings in enumerate(SETTINGS):
            engine.add(twin.words(10 + seed, seed), 6 + seed, **settings)
        count += engine.check()
        for request in engine.requests:
            greedy = twin.greedy(request.prompt, 6) if request.settings.temperature > 1 else None
            if request.tokens[:6] == greedy and request.settings.top_k <= 0:
                raise Fault("A request at temperature 5 got the greedy answer.")
    return f"{count} overlapping requests were each sampled by their own settings."
