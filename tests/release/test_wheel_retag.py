import pytest

from tfci.errors import UsageError
from tfci.release.wheels.check import Rules, check_wheel
from tfci.release.wheels.rewriting import retag

from support.wheels import build_wheel, tamper


def test_each_tag_gets_a_sound_wheel_and_the_original_stays(tmp_path):
    wheel, into = build_wheel(tmp_path / "built"), tmp_path / "out put"
    tags = ["cp311-cp311-win_amd64", "cp312-cp312-manylinux2014_x86_64.manylinux_2_17_x86_64", "py3-none-any"]
    made = retag(wheel, tags, into)
    assert made == [into / f"demo-1.0-{tag}.whl" for tag in tags] == sorted(into.iterdir())
    for path in made:
        findings = check_wheel(path, Rules(["integrity", "metadata"])).findings
        assert [finding.status for finding in findings] == ["passed", "passed"]
    assert list(wheel.parent.iterdir()) == [wheel]


@pytest.mark.parametrize("tag", ["win_amd64", "cp311-cp311-../x", "cp311--any", "+py2-none-any"])
def test_a_bad_tag_is_refused_before_anything_is_written(tmp_path, tag):
    with pytest.raises(UsageError, match="not a wheel tag"):
        retag(build_wheel(tmp_path), ["py2-none-any", tag], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_wheel_that_differs_from_its_record_is_not_made_to_look_sound(tmp_path):
    wheel = tamper(build_wheel(tmp_path), {"demo/__init__.py": "changed"})
    with pytest.raises(UsageError, match="Hash mismatch"):
        retag(wheel, ["py2-none-any"], tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())
