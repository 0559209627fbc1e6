from collections import Counter

import pytest

from tests.support.soak import Soak

RUNS = 24


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_accounts_budgets_and_pictures_hold_beside_prune_reruns_and_kills_of_temporal(machine, models):
    await (soak := Soak(machine, models)).run(RUNS, victims=["server"])

    print(
        soak.kills,
        soak.reruns,
        len(soak.pruned),
        soak.draws_through_a_kill,
        soak.billable,
        soak.counted,
        Counter(e.result.stop_reason for e in soak.ended.values()),
    )  # DBG
    assert len(soak.ended) == RUNS + soak.reruns
    assert soak.kills and soak.reruns and soak.pruned and soak.draws_through_a_kill
    assert soak.billable == soak.counted
    assert Counter(soak.draws) == +Counter(
        {name: each.result.usage.images for name, each in soak.ended.items()}
    )
    assert (soak.over_budget(), soak.missing, soak.unreplayable) == ([], [], [])
