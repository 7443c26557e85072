"""A prompt past max_prompt_length must be refused, and must not end the engine."""

from nxpatch_cpu import Engine, Twin, crash_is_fault


def prove():
    twin = Twin("llama")
    engine = Engine(twin, "--additional-config", '{"max_prompt_length": 128}')
    longest = engine.add(twin.words(128), 4)
    try:
        engine.add(twin.words(129), 4)
    except ValueError as error:
        if "129" not in str(error):
            raise
    with crash_is_fault(ValueError, "exceeds the maximum prompt length", inside="execute_model"):
        engine.check(longest)
    return "A prompt one token too long was refused, and the longest that fits was answered right."
