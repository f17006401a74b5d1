import pytest

from tfci.release.wheels.check import Growth, Rules, check_wheel

from support.wheels import build_wheel, diff_wheels, noise


@pytest.fixture
def pair(tmp_path):
    same = {"demo/same.py": "pass"}
    old = build_wheel(tmp_path, files=same | {"demo/core.so.1": noise(10_000), "demo/gone": noise(2000)})
    files = same | {"demo/core.so.2": noise(50_000), "demo/data/new": noise(5000)}
    return old, build_wheel(tmp_path, version="2.0", files=files)


def test_json_lists_the_largest_change_first(project, pair):
    document = project.tfci("wheel", "diff", *pair, "--format=json").json
    old, new = ({"path": str(wheel), "size": wheel.stat().st_size} for wheel in pair)
    members = document.pop("members")
    assert document == {"schema": 1, "old": old, "new": new, "growth": new["size"] - old["size"]}
    assert [member.pop("growth") for member in members[:3]] == pytest.approx([40_000, 5000, -2000], abs=30)
    assert members[:3] == [
        {"change": "changed", "name": "demo/core.so.2", "old_name": "demo/core.so.1"},
        {"change": "added", "name": "demo/data/new", "old_name": None},
        {"change": "removed", "name": "demo/gone", "old_name": "demo/gone"},
    ]
    assert all(m["change"] == "changed" and m["name"].startswith("demo-2.0.dist-info/") for m in members[3:])


def test_text_explains_the_growth(project, pair):
    lines = [" ".join(line.split()) for line in project.tfci("wheel", "diff", *pair).out.splitlines()]
    assert "added +4.9 KiB 1 file" in lines
    assert f"+39.1 KiB {'█' * 20} changed demo/core.so.2" in lines
    assert "No file differs." in project.tfci("wheel", "diff", pair[0], pair[0]).out


@pytest.mark.parametrize(
    ("before", "after", "matched"),
    [
        ("demo.libs/libgomp-a34b3233.so.1.0.0", "nightly.libs/libgomp-deadbeef.so.1.0.1", True),
        ("demo/libcore.2.20.0.dylib", "demo/libcore.3.dylib", True),
        ("demo/core-2.20.0rc1/a.h", "demo/core-2.21.0.dev20260105/a.h", True),
        ("demo/bundle.0123456789abcdef.js", "demo/bundle.fedcba9876543210.js", True),
        ("demo-1.0.data/scripts/run", "demo-2.0.data/scripts/run", True),
        ("demo/ext.cpython-311-x86_64-linux-gnu.so", "demo/ext.cpython-312-x86_64-linux-gnu.so", True),
        ("demo/conv2d.py", "demo/conv3d.py", False),
        ("demo/v1/a.py", "demo/v2/a.py", False),
    ],
)
def test_stamped_names_are_matched(tmp_path, before, after, matched):
    old = build_wheel(tmp_path / "old", files={before: noise(1000)})
    new = build_wheel(tmp_path / "new", files={after: noise(9000)})
    largest = diff_wheels(old, new).changes[0]
    assert (largest.old_name, largest.new_name) == (before if matched else None, after)


def test_names_that_differ_only_by_stamp_are_all_counted(tmp_path):
    old = build_wheel(tmp_path / "old", files={"a.so.1": noise(1000), "a.so.2": noise(9000)})
    new = build_wheel(
        tmp_path / "new", files={"a.so.1": noise(1000), "a.so.3": noise(20), "a.so.4": noise(9000, 1)}
    )
    changes = {
        change.name: change.old_name for change in diff_wheels(old, new).changes if ".so" in change.name
    }
    assert changes == {"a.so.3": None, "a.so.4": "a.so.2"}


def test_growth_is_gated_to_the_byte(pair):
    old, new = pair
    growth = new.stat().st_size - old.stat().st_size
    verdicts = {str(growth): True, str(growth - 1): False, "400%": True, "2.5%": False}
    found = {
        most: check_wheel(new, Rules([], baseline=old, max_growth=Growth.parse(most))).ok for most in verdicts
    }
    assert found == verdicts
    assert check_wheel(old, Rules([], baseline=new, max_growth=Growth.parse("0%"))).ok


def test_a_failed_gate_says_what_grew_whichever_checks_run(project, pair):
    options = ("--size-limit=1M", "--only=integrity", "--baseline", pair[0], "--max-growth=2%")
    done = project.tfci("wheel", "check", pair[1], *options, code=1)
    assert done.err.endswith("failed: growth.\n")
    assert "changed  demo/core.so.2" in done.out
