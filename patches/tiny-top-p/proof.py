"""A top_p that is too small for float32 must give the likeliest token."""

from nxpatch_cpu import Engine, Twin, crash_is_fault


def prove():
    twin = Twin("llama")
    engine = Engine(twin)
    engine.add(twin.words(9), temperature=5.0, top_p=1e-50)
    with crash_is_fault(ValueError, "Invalid top-p", inside="validate_sampling_params"):
        engine.check()
    return "A request with a top_p of 1e-50 got the likeliest tokens."
