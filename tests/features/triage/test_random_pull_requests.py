"""The gate against pull requests whose truth is known. `scripts/bench triage` tries hundreds."""

import pytest

from support.pull_requests import try_pull_request
from support.suites import new_suite

pytestmark = pytest.mark.docker


@pytest.mark.parametrize("seed", range(3))
def test_a_change_is_cleared_exactly_if_it_is_innocent(warm_suite, seed):
    outcome = try_pull_request(warm_suite, seed)
    assert outcome.is_cleared != outcome.is_breaking, f"{outcome.edit}\n{outcome.report}"


def test_on_the_host_too_and_with_a_shared_history(tmp_path):
    with new_suite(tmp_path, on_host=True) as project:
        for seed in range(3, 10):
            outcome = try_pull_request(project, seed, is_shared=seed > 5)
            assert outcome.is_cleared != outcome.is_breaking, f"{outcome.edit}\n{outcome.report}"
