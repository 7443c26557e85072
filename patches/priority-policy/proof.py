"""With --scheduling-policy priority, waiting requests must start in order of priority."""

from nxpatch_cpu import Engine, Fault, Twin, crash_is_fault


def prove():
    twin = Twin("llama")
    engine = Engine(twin, "--scheduling-policy", "priority", "--max-num-seqs", 1)
    for seed, priority in enumerate((5, 1, 3)):
        engine.add(twin.words(9, seed), 4, priority=priority)
    with crash_is_fault(AttributeError, "popleft", inside="schedule"):
        engine.step(2)
    # The one slot is held by a preempted request when a more urgent one arrives.
    engine.preempt()
    engine.add(twin.words(9, 3), 4, priority=0)
    order = []
    for _ in range(20):
        engine.step()
        order += [one.id for one in engine.requests if one.finished and one.id not in order]
    if order != ["1", "3", "2", "0"]:
        raise Fault(f"Requests 0 to 3, of priority 5, 1, 3 and 0, ended in the order {order}.")
    return f"{engine.check()} requests were answered right, in order of priority."
