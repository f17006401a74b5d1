"""tfci's own wheels in extra_wheels/ are bounded and can be cleaned. Everyone else's stay."""

import pytest

from support.wheels import build_wheel


@pytest.fixture
def build(project):
    project.job("job", 'cp "$WHEEL" "$TFCI_OUTPUT_DIR"', '{ action = "collect-wheels" }')

    def build(version, *options, command="run"):
        wheel = build_wheel(project.root / "built", version=str(version))
        project.tfci(command, "job", *options, env={"WHEEL": str(wheel)})

    return build


def versions(folder):
    return sorted(int(wheel.name.split("-")[1]) for wheel in folder.glob("*.whl"))


def test_only_tfcis_own_are_bounded_and_cleaned(project, build):
    output = project.root / "build_output"
    extra = output / "extra_wheels"
    build_wheel(output, version="100")
    build_wheel(extra, version="101")
    build(1)
    build(2)
    build_wheel(extra, version="1", files={"edited": ""})
    for version in range(3, 10):
        build(version)
    assert versions(extra) == [1, 4, 5, 6, 7, 8, 100, 101]
    assert f"earlier wheels  {extra}" in project.tfci("clean", "--dry-run").out
    assert len(versions(extra)) == 8
    project.tfci("clean")
    assert (versions(extra), versions(output)) == ([1, 100, 101], [9])


@pytest.mark.parametrize(
    ("command", "option"), [("run", "--set=output.dir=elsewhere"), ("matrix", "--axis=py311,py312")]
)
def test_clean_finds_the_folders_of_other_runs(project, build, command, option):
    for version in (1, 2):
        build(version, option, command=command)
    assert list(project.root.rglob("extra_wheels/*.whl"))
    project.tfci("clean")
    assert not list(project.root.rglob("extra_wheels"))
