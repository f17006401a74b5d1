"""Causes in made-up logs: shapes and histories that would take real Bazel too long to build."""

import random
from dataclasses import replace

import pytest

from tfci.rebuilds import tally
from tfci.runs.output_folder import read_result

from support.execution_logs import BIN, Log, causes, hashed, run_with, use_stand_in

DISK = ["--disk_cache=/cache"]


@pytest.fixture
def project(project):
    use_stand_in(project)
    return project


class Server:
    """Executes what has changed since it last built an action, and knows which edits each has not seen."""

    def __init__(self, chance):
        self.sources = {f"s{n}.h": 0 for n in range(12)}
        self.rules = {}
        for number in range(25):
            deps = chance.sample(sorted(self.rules), min(number, chance.randint(0, 3)))
            self.rules[f"t{number}"] = (chance.sample(sorted(self.sources), chance.randint(1, 2)), deps)
        self.built = {}

    def versions(self, name):
        sources, deps = self.rules[name]
        found = {source: self.sources[source] for source in sources}
        for dep in deps:
            found |= self.versions(dep)
        return found

    def build(self, names):
        """Return the log, and the edits that can explain each executed action."""
        log, blamed = Log(), {}

        def inputs(name):
            sources, deps = self.rules[name]
            own = [log.file(source, self.sources[source]) for source in sources]
            made = [log.set([log.file(f"{BIN}/{dep}", self.versions(dep))]) for dep in deps]
            return log.set(own, made)

        def visit(name):
            for dep in self.rules[name][1]:
                visit(dep)
            now, before = self.versions(name), self.built.get(name, {})
            if now != before:
                blamed[name] = {source for source in now if now[source] != before.get(source)}
                log.action(name, inputs(name), output=now, seconds=1 << int(name[1:]))
                self.built[name] = now

        for name in names:
            visit(name)
        return log, blamed


@pytest.mark.parametrize("seed", range(6))
def test_each_action_is_charged_once_to_an_edit_that_reaches_it(project, seed):
    chance = random.Random(seed)
    server = Server(chance)
    run_with(project, server.build(server.rules)[0])
    for _ in range(7):
        for source in chance.sample(sorted(server.sources), chance.randint(0, 2)):
            server.sources[source] += 1
        log, blamed = server.build(chance.sample(sorted(server.rules), 4))
        run_with(project, log, is_cold=False)
        charged = []
        for cause in project.tfci("explain", "--format=json").json["causes"]:
            # Each action takes its own power of two, so a cause's time tells which it has.
            names = [f"t{bit}" for bit in range(25) if int(cause["seconds"]) >> bit & 1]
            assert (cause["kind"], cause["actions"]) == ("source", len(names))
            assert all(cause["name"] in blamed[name] for name in names)
            charged += names
        assert sorted(charged) == sorted(blamed)


def chain(length, content):
    """Each action reads the output of the one before it, through sets that are as deep."""
    log = Log()
    inputs = log.set([log.file("first.h", content)])
    for number in range(length):
        log.action(f"t{number}", inputs, output=content)
        inputs = log.set([log.file(f"{BIN}/t{number}")], [inputs] if number % 2000 else [])
    return log


def test_a_long_chain_has_one_cause_and_is_left_to_explain_after_a_short_run(project):
    run_with(project, chain(3000, "a"))
    run_with(project, chain(3000, "b"))
    assert '"rebuild": null' in project.read("build_output/result.json")
    assert causes(project) == [("source", "first.h", 3000)]


def test_entries_may_come_in_any_order(project):
    run_with(project, chain(5, "a"))
    log = chain(5, "b")
    log.entries.reverse()
    run_with(project, log)
    assert causes(project) == [("source", "first.h", 5)]


def test_an_input_that_another_action_already_had_is_named(project):
    def build(has_dependency):
        log = Log()
        library = log.set([log.file("library.h")])
        own = log.set([log.file("own.h")], [library] if has_dependency else [])
        if not has_dependency:
            log.action("library", library)
        return log.action("app", log.set([log.file("app.cc")], [own]))

    run_with(project, build(False))
    run_with(project, build(True), is_cold=False)
    assert causes(project) == [("source", "library.h", 1)]


def test_what_a_cache_hit_shares_is_not_the_cause(project):
    def build(flag, common, own, hit):
        log = Log()
        shared = log.set([log.file("a_common.h", common)])
        log.action("other", shared, args=["cc", flag], hit=hit)
        return log.action("mine", log.set([log.file("mine.cc", own)], [shared]), args=["cc", flag])

    run_with(project, build("-O1", 1, 1, False), flags=[*DISK, "--copt=-O1"])
    run_with(project, build("-O2", 2, 2, True), flags=[*DISK, "--copt=-O2"])
    assert causes(project) == [("source", "mine.cc", 1)]


def test_with_a_cache_the_most_similar_run_is_the_one_to_compare_with(project):
    def build(flag, content):
        log = Log()
        return log.action("a", log.set([log.file("a.cc", content)]), args=["cc", flag])

    for flag, content in (("-O1", 1), ("-O2", 1), ("-O1", 2)):
        run_with(project, build(flag, content), flags=[*DISK, f"--copt={flag}"])
    assert causes(project) == [("source", "a.cc", 1)]


def test_many_files_of_a_repository_are_one_cause_and_no_action_is_lost(project):
    def build(content):
        log = Log()
        for number in range(300):
            path = f"external/llvm/{number}.cc" if number % 2 else f"{number}.cc"
            log.action(f"t{number}", log.set([log.file(path, content)]))
        return log

    run_with(project, build(1))
    run_with(project, build(2))
    found = causes(project)
    assert found[:2] == [("source", "external/llvm", 150), ("source", "51 others", 51)]
    assert sum(count for _, _, count in found) == 300


def test_an_action_that_only_partial_logs_lack_is_not_called_new(project):
    run_with(project, Log().action("a"), is_cold=False)
    run_with(project, Log().action("b"))
    assert causes(project) == [("unexplained", "not in the earlier logs", 1)]


def test_another_key_with_no_visible_change_is_not_called_evicted(project):
    for key in (1, 2):
        run_with(project, Log().action("a", digest={"hash": hashed(key)}), flags=DISK)
    assert causes(project) == [("unexplained", "another key", 1)]


def test_the_image_of_a_remote_platform_is_named(project):
    for image in ("docker://a", "docker://b"):
        run_with(
            project, Log().action("a", platform={"properties": [{"name": "container-image", "value": image}]})
        )
    assert causes(project) == [("image", "docker://b", 1)]


def test_a_name_stays_text_on_the_page(project):
    for content in (1, 2):
        log = Log()
        run_with(project, log.action("a", log.set([log.file("<b>[red]é.h", content)])))
    assert "&lt;b&gt;[red]é.h changed" in project.read("build_output/index.html")
    assert "<b>[red]é.h changed" in project.tfci("explain").out


def test_a_merge_adds_up_the_causes_of_its_parts(project):
    run_with(project, chain(3, "a"))
    for number, content in enumerate("bc"):
        run_with(project, chain(3, content), f"--set=output.dir=build_output/{number}")
    results = [read_result(project.root / "build_output" / name) for name in "01"]
    results.append(replace(results[0], rebuild=None))
    found = [(cause.name, cause.actions, cause.seconds) for cause in tally.of_parts(results).causes]
    assert found == [("first.h", 6, 6), ("not recorded", 3, 0)]


@pytest.mark.parametrize("edit", ["b.cc", "b.h"])
def test_a_header_that_an_earlier_build_passed_over_is_not_blamed(project, edit):
    def build(*names):
        log = Log()
        headers = log.set([log.file(name, project.read(name)) for name in ("a.h", "b.h")])
        for name in names:
            log.action(name, log.set([log.file(f"{name}.cc", project.read(f"{name}.cc"))], [headers]))
        return log

    for name in ("a.cc", "a.h", "b.cc", "b.h"):
        project.write(name, "")
    project.commit()
    run_with(project, build("a", "b"))
    project.write("a.h", "edited")
    run_with(project, build("a"), is_cold=False)
    project.write(edit, "edited")
    run_with(project, build("b"), is_cold=False)
    assert causes(project) == [("source", edit, 1)]


def test_a_flag_for_the_repository_rules_is_the_root_of_their_files(project):
    for version in (11, 12):
        log = Log()
        log.action("a", log.set([log.file("external/python/Python.h", version)]))
        run_with(project, log, flags=[f"--repo_env=PYTHON=3.{version}"])
    assert causes(project) == [("flag", "--repo_env=PYTHON=3.12", 1)]


def test_a_flag_that_cannot_reach_an_action_is_not_blamed(project):
    run_with(project, Log().action("a", args=["cc", "-DA=1"]))
    run_with(project, Log().action("a", args=["cc", "-DA=99"]), flags=["--test_timeout=99"])
    assert causes(project) == [("flag", "-DA=99", 1)]


def test_a_switch_is_not_taken_for_a_variable_of_the_same_value(project):
    run_with(project, Log().action("a", env={"DEBUG": "0"}))
    run_with(project, Log().action("a", env={"DEBUG": "1"}), flags=["--stamp=1"])
    assert causes(project) == [("variable", "DEBUG", 1)]


@pytest.mark.parametrize(("edit", "name"), [("BUILD", "BUILD"), ("b.txt", "b.txt")])
def test_an_edit_is_told_from_a_flag_without_the_earlier_commit(project, edit, name):
    def build(*words):
        log = Log()
        return log.action("a", log.set([log.file(one) for one in words if one.endswith("txt")]), args=words)

    project.write("BUILD", "one")
    first = project.commit()
    run_with(project, build("cat", "a.txt"), "--set=cache.dir=../kept")
    project.write(edit, "two")
    project.commit()
    (project.root / ".git/objects" / first[:2] / first[2:]).unlink()
    later = build("cat", "a.txt", "b.txt" if edit == "b.txt" else "more")
    run_with(project, later, "--set=cache.dir=../kept", flags=["--define=other=x"])
    assert causes(project) == [("source", name, 1)]


def test_a_template_is_named_for_the_file_that_bazel_writes_from_it(project):
    for content in "12":
        for name in ("config.h.in", "README"):
            project.write(name, content)
        project.commit()
        log = Log()
        run_with(project, log.action("a", log.set([log.file(f"{BIN}/config.h", content)])))
    assert causes(project) == [("source", "config.h.in", 1)]


def test_an_action_that_reads_the_time_from_bazel_is_not_called_nondeterministic(project):
    for now in (1, 2):
        log = Log()
        log.action("a", log.set([log.file("bazel-out/volatile-status.txt", now)]), output=now)
        run_with(project, log.action("b", log.set([log.file(f"{BIN}/a")])))
    assert causes(project) == [("evicted", "Bazel's output base", 2)]
