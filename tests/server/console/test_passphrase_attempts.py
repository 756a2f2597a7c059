from functools import cache

import pytest

from spile.gate.approvals import signatures
from tests.support.console import acting_as, signed_in
from tests.support.gate import PASSPHRASE, pending_approval

TYPO = "a slip of the hand"
_derive_once = cache(signatures._derive_private_key)


@pytest.fixture
def waiting(console, change, monkeypatch):
    """Makes a call wait for an approver, and gives the path of its page."""
    monkeypatch.setattr(signatures, "_derive_private_key", _derive_once)

    async def ask(limit="1.00", agent=console.agent):
        return (
            f"/approvals/{(await pending_approval(agent, 'update_entity', **change(CreditLimit=limit))).id}"
        )

    return ask


async def statuses(visitor, path, *passphrases, name="LEAD"):
    page = await visitor.open(path)
    return [(await page.press("Approve", name=name, passphrase=each)).status for each in passphrases]


async def test_guessing_is_stopped_under_any_spelling_and_after_a_new_sign_in(console, waiting):
    path = await waiting(agent=acting_as(console.agent, signed_in("ann")))
    assert await statuses(await console.user("ann"), path, *[TYPO] * 5, PASSPHRASE) == [403] * 5 + [429]
    assert await statuses(await console.user("ann"), path, PASSPHRASE, name=" lead ") == [429]


async def test_one_link_users_typos_lock_out_no_other(console, waiting):
    path = await waiting()
    assert await statuses(await console.operator(), path, *[TYPO] * 5, PASSPHRASE) == [403] * 5 + [429]
    assert await statuses(await console.operator(), path, PASSPHRASE) == [200]


async def test_new_links_do_not_buy_guesses_without_end(console, waiting):
    path = await waiting()
    for _ in range(4):
        assert await statuses(await console.operator(), path, *[TYPO] * 5) == [403] * 5
    late = await console.operator()
    assert await statuses(late, path, PASSPHRASE) == [429]
    assert await statuses(late, path, PASSPHRASE, name="SECOND") == [200]


async def test_a_success_resets_the_count_of_that_approver_alone(console, waiting):
    operator = await console.operator()
    for limit in "1.00", "2.00":
        assert await statuses(operator, await waiting(limit), *[TYPO] * 4, PASSPHRASE) == [403] * 4 + [200]
    path = await waiting("3.00")
    await statuses(operator, path, *[TYPO] * 4)
    assert await statuses(operator, await waiting("4.00"), PASSPHRASE, name="SECOND") == [200]
    assert await statuses(operator, path, TYPO, PASSPHRASE) == [403, 429]
