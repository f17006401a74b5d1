"""These tests run on every system: natively, and from `scripts/test` under wine and qemu.

So their steps are Python, or shell text that never forks, which MSYS2's bash cannot under wine.
"""

import pytest

from support.any_system import Workspace


@pytest.fixture
def project(tmp_path):
    with Workspace.new(tmp_path, "a project") as made:
        yield made
