"""A few random pull requests: the whole job does nothing that the selection left out.

`scripts/bench selection` makes hundreds.
"""

import pytest

from support.random_edits import pull_requests

pytestmark = pytest.mark.docker


@pytest.mark.parametrize("seed", [1, 2])
def test_no_target_is_missed(tmp_path, seed):
    rounds = list(pull_requests(tmp_path, seed, 6))
    assert [one for one in rounds if one.missed] == []
    assert [one for one in rounds if one.everything and not {"flag", "line ends"} & set(one.edits)] == []
    assert any(one.rerun for one in rounds if not one.everything)
