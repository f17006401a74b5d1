"""The gate against pull requests whose truth is known. `scripts/bench triage` tries hundreds."""

import pytest

from support.pull_requests import try_pull_request

pytestmark = pytest.mark.docker


@pytest.mark.parametrize("seed", range(6))
def test_a_change_is_cleared_exactly_if_it_is_innocent(warm_suite, seed):
    outcome = try_pull_request(warm_suite, seed)
    assert outcome.is_cleared != outcome.is_breaking, outcome
