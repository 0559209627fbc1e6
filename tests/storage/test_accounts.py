import pytest

from imageloop.domain.messages import Budget
from imageloop.domain.result import Usage
from imageloop.errors import OverBudget
from imageloop.storage.accounts import Account
from imageloop.storage.store import FolderStore


def test_two_steps_whose_calls_were_lost_do_not_wait_for_each_other(tmp_path):
    account = Account(FolderStore(tmp_path / "store"), "work/run/try-1", "worker")
    call, budget, steps = Usage(calls=1, cost=0.4), Budget(max_cost=1), ["refine", "checks"]
    for step in steps:  # Then the worker is killed, or a gateway gives up on both.
        account.charge(step, call, budget, 100)

    with pytest.raises(OverBudget):
        for step in steps * 2:
            account.charge(step, call, budget, 100)
    assert account.entries().spent.cost == 0.8
