"""A prompt of one token must be answered like any other, with and without prefix caching."""

from nxpatch_cpu import PREFIX_CACHING, Engine, Twin, crash_is_fault


def prove():
    twin = Twin("llama")
    count = 0
    for flags in (PREFIX_CACHING, ()):
        engine = Engine(twin, *flags)
        # The second prompt of 33 tokens is a cache hit that leaves one token to compute.
        for length, seed in ((33, 0), (1, 1), (33, 0), (1, 2), (2, 3), (1, 4)):
            engine.add(twin.words(length, seed), 6)
        with crash_is_fault(Exception, inside="_get_model_outputs"):
            count += engine.check()
    return f"{count} requests, half of them with a prompt of one token, were answered right."
