import pytest

from support.oracle import back_to_base


@pytest.fixture
def workspace(warm):
    """The module's `warm` project, without the edits of earlier tests."""
    back_to_base(warm)
    return warm
