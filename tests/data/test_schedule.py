import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from asr.data.schedule import Schedule, split_update
from asr.train.data import Orders

SIZES = st.lists(st.integers(1, 30) | st.integers(200, 1000), min_size=1, max_size=40)


def perturbed(sizes, update_slots):
    return Schedule([np.array(sizes), np.array(sizes) * 11 // 10], update_slots, seed=3)


@given(SIZES, st.integers(1, 3000), st.integers(1, 8), st.integers(1, 3))
def test_all_ranks_get_as_many_batches_and_together_each_row_once(sizes, update, world, each):
    schedule = perturbed(sizes, update)
    steps = range(3 * schedule.updates_per_epoch)
    shares = [range(rank, world * each, world) for rank in range(world)]
    orders = [order for own in shares for order in Orders(schedule, steps, own, None, 0)]
    assert [(order.step, len(order.packs)) for order in orders] == [
        (n, each) for n in steps
    ] * world
    for epoch in range(3):
        packs = (rows for order in orders if order.epoch == epoch for rows in order.packs.values())
        assert sorted(row for rows in packs for row in rows) == list(range(len(sizes)))


@given(SIZES, st.integers(1, 3000), st.integers(1, 32))
def test_no_pack_exceeds_its_capacity_at_any_speed(sizes, update, packs):
    schedule = perturbed(sizes, update)
    for _, slots in schedule.updates(range(4 * schedule.updates_per_epoch)):
        for rows in split_update(slots, packs):
            assert sum(slots[row] for row in rows) <= schedule.capacity(packs)


@given(SIZES, st.integers(1, 3000), st.integers(0, 50))
def test_an_update_depends_on_its_step_alone(sizes, update, first):
    whole = list(perturbed(sizes, update).updates(range(60)))
    assert list(perturbed(sizes, update).updates(range(first, 60))) == whole[first:]
