"""A release has one date, one version and one commit, and says where each file came from."""

import json

import pytest

from tfci.util.files import remove_tree, sha256

from support.releases import (
    BUILD,
    STAGE,
    make_releasable,
    names,
    set_clock,
    snapshot,
    way_forward,
    wheel_name,
)

NIGHTLY = "--set=version.nightly=1"


@pytest.fixture
def release(project):
    project.env["CI"] = "true"
    return make_releasable(project)


def staged(project):
    return names(project.store / "staging")


def manifest(project, version="1.2.0"):
    return json.loads((project.store / "final" / version / "tfci-manifest.json").read_text())


@pytest.mark.parametrize("written", ["20260105", '"20260105"', "2026-01-05", '" 2026-01-05"'])
def test_the_date_may_be_written_in_any_usual_way(project, written):
    project.write("tfci.toml", f"version.date = {written}")
    assert project.compose().settings.version.date == "20260105"


@pytest.mark.parametrize("written", ["20261305", "2026015", "today", "05/01/2026", "2026-W01-1"])
def test_another_date_is_refused(project, written):
    assert "write YYYYMMDD" in project.tfci("env", f"--set=version.date={written}", code=2).err


def test_a_bump_in_the_checkout_is_kept_unless_the_setting_says_otherwise(release):
    release.tfci("version", "bump", "--nightly", "--date=20260105")
    assert "which is kept" in release.tfci("run", "wheel", NIGHTLY).out
    assert (
        release.tfci("matrix", "wheel", "--axis=py311", "--list", NIGHTLY).json["include"][0]["date"]
        == "20260105"
    )
    assert (
        "version.date is 20260106 and wins"
        in release.tfci("run", "wheel", NIGHTLY, "--set=version.date=20260106").err
    )
    assert staged(release) == [wheel_name("1.2.0.dev20260105"), wheel_name("1.2.0.dev20260106")]
    assert release.read("VERSION") == "1.2.0.dev20260105\n"


def test_the_bump_of_a_killed_job_is_not_kept_and_is_no_uncommitted_change(release):
    release.tfci(
        "run", "wheel", NIGHTLY, "--set=version.date=20250101", env={"MEANWHILE": "kill -9 $PPID"}, code=-9
    )
    set_clock(release, "2026-01-05T12:00")
    assert '"date": "20260105"' in release.tfci("matrix", "wheel", "--axis=py311", "--list", NIGHTLY).out
    release.tfci("run", "wheel", NIGHTLY)
    assert (staged(release), release.result["dirty"]) == ([wheel_name("1.2.0.dev20260105")], False)


def test_the_repeat_command_of_a_nightly_has_its_date(release):
    set_clock(release, "2026-01-05T23:59")
    release.tfci("run", "wheel", NIGHTLY, env={"MEANWHILE": "false"}, code=1)
    set_clock(release, "2026-01-06T00:01")
    release.tfci(*release.result["repeat"].split()[1:])
    assert staged(release) == [wheel_name("1.2.0.dev20260105")]


@pytest.mark.parametrize("choice", ["--yes", "--set=version.date=20260106", "--version=1.2.0.dev20260106"])
def test_a_second_night_on_the_same_commit_is_chosen_with_its_own_archive(release, choice):
    for date in ("20260105", "20260106"):
        for job in ("wheel", "archive"):
            release.tfci("run", job, NIGHTLY, f"--set=version.date={date}")
    release.tfci("run", "upload", choice)
    folder = release.store / "final/1.2.0.dev20260106"
    assert names(folder) == [wheel_name("1.2.0.dev20260106"), "lib.tar.gz"]
    assert ((folder / "lib.tar.gz").read_text(), release.result["warnings"]) == ("1.2.0.dev20260106\n", [])
    assert (
        "version.date is 20260107, but"
        in release.tfci("run", "upload", "--set=version.date=20260107", code=1).err
    )


def test_an_archive_of_another_night_is_not_published_or_dropped_in_silence(release):
    release.tfci("run", "wheel", NIGHTLY, "--set=version.date=20260105")
    release.tfci("run", "archive", NIGHTLY, "--set=version.date=20260106")
    assert "lib.tar.gz, which was built for another version" in release.tfci("run", "upload", code=1).err
    refusal = release.tfci("run", "upload", "--set=version.date=20260105", code=1).err
    assert "has no file like lib.tar.gz" in refusal
    release.tfci("run", "upload", "--set=version.date=20260105", *way_forward(refusal))
    assert names(release.store / "latest") == [wheel_name("1.2.0.dev20260105")]


@pytest.mark.parametrize(
    ("job", "cause"), [("wheel", "is not the bumped version"), ("archive", "it is now 1.2.0")]
)
def test_nothing_is_staged_if_the_bump_was_stashed(release, job, cause):
    done = release.tfci("run", job, NIGHTLY, env={"MEANWHILE": "git stash -q"}, code=1)
    assert cause in done.err
    assert "edited during the run: VERSION" in done.err
    assert staged(release) == []


def test_a_nightly_whose_fields_have_no_place_for_a_date_is_not_staged_as_a_release(release):
    release.replace("tfci.toml", "{pep440_suffix}", "")
    assert "is not the bumped version" in release.tfci("run", "wheel", NIGHTLY, code=1).err


@pytest.mark.parametrize(
    ("before", "meanwhile", "warning"),
    [
        ("", "", None),
        ("build.py", "", "has uncommitted changes: build.py"),
        ("new.py", "", "has uncommitted changes: new.py"),
        ("", "echo >>build.py", "edited during the run: build.py"),
        ("", "git commit -qam 'by accident'", "may hold tfci's nightly bump"),
    ],
)
def test_changes_to_the_source_are_on_record_and_are_published_only_on_request(
    release, before, meanwhile, warning
):
    commit = release.git("rev-parse", "HEAD")
    if before:
        release.append(before, "# edited")
    release.tfci("run", "wheel", NIGHTLY, "--set=version.date=20260105", env={"MEANWHILE": meanwhile})
    assert [warning in text for text in release.result["warnings"]] == [True] * bool(warning)
    assert release.result["dirty"] == bool(warning)
    done = release.tfci("run", "upload", code=int(bool(warning)))
    if warning:
        assert ("uncommitted changes" in done.err, (release.store / "final").exists()) == (True, False)
        release.tfci("run", "upload", *way_forward(done.err))
    [entry] = manifest(release, "1.2.0.dev20260105")["files"]
    assert (entry["commit"], entry["dirty"]) == (commit, bool(warning))


def test_the_manifest_says_where_each_file_came_from(release):
    release.tfci("run", "wheel", "-p", "py312")
    release.write(release.store / "staging/by-hand.txt", "notes")
    release.tfci("run", "upload", "--set=upload.trust=by-hand.txt")
    commit, wheel = release.git("rev-parse", "HEAD"), release.store / "latest" / wheel_name("1.2.0", "312")
    document = manifest(release)
    by_hand, built = document.pop("files")
    assert document == {"schema": 1, "version": "1.2.0", "commit": commit}
    assert (by_hand["name"], by_hand["commit"]) == ("by-hand.txt", None)
    assert built == {
        "name": wheel.name,
        "size": wheel.stat().st_size,
        "sha256": sha256(wheel),
        "commit": commit,
        "dirty": False,
        "job": "wheel",
        "profiles": ["py312"],
        "image": None,
    }


def test_a_mixture_of_commits_is_refused_until_one_commit_has_built_every_file(release):
    old = release.git("rev-parse", "HEAD")
    release.tfci("run", "wheel", "-p", "py311")
    new = release.commit()
    release.tfci("run", "wheel", "-p", "py312")
    err = release.tfci("run", "upload", code=1).err
    assert f"{old[:12]}  {wheel_name('1.2.0')}\n  {new[:12]}  {wheel_name('1.2.0', '312')}" in err
    assert not (release.store / "final").exists()

    release.tfci("run", "wheel", "-p", "py311")
    release.tfci("run", "upload")
    assert {entry["commit"] for entry in manifest(release)["files"]} == {new}


def test_the_same_bytes_from_a_later_commit_leave_a_published_manifest_alone(release):
    release.tfci("run", "wheel")
    release.tfci("run", "upload")
    before, elsewhere = snapshot(release.store / "final"), f"--set=staging.uri={release.home.as_uri()}/other"
    release.commit()
    release.tfci("run", "wheel", elsewhere)
    release.tfci("run", "upload", elsewhere)
    assert snapshot(release.store / "final") == before


def test_a_file_that_changed_after_it_was_staged_is_refused(release):
    release.tfci("run", "archive")
    release.write(release.store / "staging/lib.tar.gz", "swapped")
    assert "checksum that its job recorded" in release.tfci("run", "upload", "--version=1.2.0", code=1).err


@pytest.mark.parametrize(
    ("text", "code", "cause"),
    [("{", 1, "is damaged"), ('{"format": 1}', 1, "is damaged"), ('{"format": 2}', 125, "later tfci")],
)
def test_a_damaged_or_later_record_is_named(release, text, code, cause):
    release.tfci("run", "wheel")
    [record] = (release.store / "staging/.tfci/records").iterdir()
    record.write_text(text)
    err = release.tfci("run", "upload", code=code).err
    assert record.name in err
    assert cause in err


def test_concurrent_jobs_leave_a_folder_that_uploads(release):
    jobs = []
    for number, python in enumerate(("py311", "py311", "py311", "py312", "py313")):
        clone = release.beside(f"clone-{number}")
        clone.git("clone", "-q", str(release.root), ".")
        env = {"CI": "true", "CONTENT": f"# build {number}"}
        jobs.append((clone, clone.start("run", "wheel", "-p", python, env=env)))
    outputs = [clone.finish(process).text for clone, process in jobs]
    assert sum("in place of an earlier build" in text for text in outputs) == 2
    release.tfci("run", "upload")
    assert [entry["profiles"] for entry in manifest(release)["files"]] == [["py311"], ["py312"], ["py313"]]


@pytest.mark.parametrize(
    "choice",
    [
        ["--version=1.2.0"],
        ["--version=1.2.0.dev20260106"],
        ["--version=1.2.0.dev20260105", "--set=version.date=20260106"],
    ],
)
def test_a_nightlys_archive_is_published_under_no_other_version(release, choice):
    release.tfci("run", "archive", NIGHTLY, "--set=version.date=20260105")
    assert "built for another version" in release.tfci("run", "upload", *choice, code=1).err
    assert not (release.store / "final").exists()


@pytest.mark.parametrize("order", [1, -1])
def test_a_release_and_a_nightly_of_one_commit_each_get_their_own_archive(release, order):
    for flags in ([NIGHTLY, "--set=version.date=20260105"], [])[::order]:
        release.tfci("run", "archive", *flags)
    for version in ("1.2.0", "1.2.0.dev20260105"):
        release.tfci("run", "upload", "--version", version)
        assert (release.store / "final" / version / "lib.tar.gz").read_text() == f"{version}\n"


def test_a_nightly_need_not_have_a_date(release):
    release.replace("tfci.toml", 'value = "', 'nightly = "{major}.{minor}.{patch}.dev0", value = "')
    release.commit()
    for job in ("wheel", "archive", "upload"):
        release.tfci("run", job, NIGHTLY)
    assert names(release.store / "latest") == [wheel_name("1.2.0.dev0"), "lib.tar.gz"]


def test_a_clean_build_replaces_a_dirty_one_and_never_the_reverse(release):
    release.append("build.py", "# edited")
    release.tfci("run", "wheel", env={"CONTENT": "# a hack"})
    release.git("stash", "-q")
    release.tfci("run", "wheel")
    [tested] = release.result["artifacts"]
    release.git("stash", "pop")
    assert "from a clean checkout" in release.tfci("run", "wheel", env={"CONTENT": "# a fix"}, code=1).err
    assert release.tfci("run", "upload").err == ""
    assert manifest(release)["files"][0]["sha256"] == tested["sha256"]


@pytest.mark.parametrize("hiding", ["--assume-unchanged", "--skip-worktree"])
@pytest.mark.parametrize("edit", ["never", "before", "during"])
def test_an_edit_that_git_is_told_to_overlook_is_an_edit(release, hiding, edit):
    release.git("update-index", hiding, "build.py")
    if edit == "before":
        release.append("build.py", "# edited")
    release.tfci("run", "wheel", env={"MEANWHILE": "echo >>build.py" if edit == "during" else ""})
    release.tfci("run", "upload", code=int(edit != "never"))


@pytest.mark.parametrize(("bump", "code"), [("--nightly", 0), ("--to=1.3.0", 1)])
def test_only_a_nightlys_bump_may_be_uncommitted(release, bump, code):
    release.tfci("version", "bump", bump)
    release.tfci("run", "wheel")
    release.tfci("run", "upload", code=code)


@pytest.mark.parametrize(("last_step", "code"), [("false", 1), ("kill -9 $PPID", -9)])
def test_a_file_is_not_published_if_its_job_did_not_pass_after_staging_it(release, last_step, code):
    release.job("tested_late", *BUILD, STAGE, 'eval "$LAST"')
    release.commit()
    release.tfci("run", "tested_late", env={"LAST": last_step}, code=code)
    assert "failed, was stopped, or is still running" in release.tfci("run", "upload", code=1).err
    release.tfci("run", "tested_late")
    release.tfci("run", "upload")


def test_an_edit_counts_although_a_later_step_undoes_it(release):
    release.job("patched", "echo >>build.py", *BUILD, "git checkout -q build.py", STAGE)
    release.commit()
    release.tfci("run", "patched")
    assert "uncommitted changes" in release.tfci("run", "upload", code=1).err


def test_one_job_may_stage_and_upload(release):
    release.job("both", *BUILD, STAGE, '{ job = "upload" }')
    release.commit()
    release.tfci("run", "both")
    assert names(release.store / "latest") == [wheel_name("1.2.0")]


def test_a_snapshot_is_no_release_unless_its_version_is_named(release):
    release.write("VERSION", "1.2.0rc0")
    release.replace("build.py", ".strip()", '.strip() and os.environ["BUILT"]')
    release.commit()
    for built in ("1.2.0.dev20260105+selfbuilt", "1.2.0.dev0+g20261104ab", "1.2.0"):
        remove_tree(release.store / "staging")
        release.tfci("run", "wheel", env={"BUILT": built})
        release.commit()
        assert f"pass --version {built}" in release.tfci("run", "upload", code=1).err
    assert not (release.store / "final").exists()
    release.tfci("run", "upload", "--version=1.2.0")


def test_a_rerun_says_that_it_stages_nothing(release):
    release.tfci("matrix", "wheel", "--axis=py311", env={"MEANWHILE": "false"}, code=1)
    assert "A rerun stages nothing" in release.tfci("matrix", "--failed").err
