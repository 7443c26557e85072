import pytest

from nxpatch.verify.host.check import BATCH_SIZES, MAX_BATCH_SIZE
from nxpatch.verify.host.schedules import HostPrompt, make_schedules


def test_rotary_positions_of_a_prompt_worked_by_hand():
    words, after = [(at, at, at) for at in (0, 1, 2)], [(6, 6, 6), (7, 7, 7)]
    image = [(3, 3, 3), (3, 3, 4), (3, 3, 5), (3, 4, 3), (3, 4, 4), (3, 4, 5)]
    assert HostPrompt(1, ((2, 3),)).rotary == [*words, *image, *after]


@pytest.mark.parametrize("size", BATCH_SIZES[2:])
def test_every_batch_size_meets_every_situation(size):
    met = set()
    for schedule in (one for one in make_schedules(BATCH_SIZES) if one.batch_size == size):
        had_image = {}
        for step in schedule.steps:
            slots = [request.slot for request in step.requests]
            assert slots == sorted(set(slots))
            assert slots[-1] < size
            if step.graph == "decode":
                gapped = slots != list(range(len(slots)))
                met.add("full" if len(slots) == size else "gapped" if gapped else "part-filled")
            else:
                met.add((had_image.get(slots[0]), bool(step.grids)))
                had_image[slots[0]] = bool(step.grids)
    reuses = {(before, now) for before in (None, False, True) for now in (False, True)}
    assert met == {"full", "gapped", "part-filled", *reuses}


def test_the_plan_is_the_same_every_time_and_bounded():
    assert make_schedules(BATCH_SIZES) == make_schedules(BATCH_SIZES)
    assert len(make_schedules(BATCH_SIZES)) > 200
    assert sum(len(schedule.steps) for schedule in make_schedules([MAX_BATCH_SIZE])) < 4000
