import pytest

from support.suites import new_suite, start_afresh


@pytest.fixture(scope="module")
def warm_suite(tmp_path_factory):
    with new_suite(tmp_path_factory.mktemp("triage")) as project:
        yield project


@pytest.fixture
def suite(warm_suite):
    start_afresh(warm_suite)
    return warm_suite
