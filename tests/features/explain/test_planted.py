"""Each cause of a rebuild, planted with real Bazel, is named with the number of its actions."""

import random
import re
import shutil
from collections import Counter

import pytest

from tfci.util.files import remove_tree

from support import planting
from support.engines import derive, grpc_cache, own_image
from support.oracle import LOAD, new_workspace
from support.planting import ACTIONS, counts, only_cause

pytestmark = pytest.mark.docker
TOKENS = ("first9Half7x-and-second4Half2y", "other3Half5z-and-later8Half6w")
RANDOM = "od -N16 -x /dev/urandom"


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    with planting.machines(tmp_path_factory.mktemp("planted")) as make:
        yield make


class Laptop:
    """Both runs are on one warm server, with no disk cache."""

    def __init__(self, machine, version):
        self.first = self.second = machine(version)
        self.is_warm = True

    def after_a_run(self, prepare=lambda _: None, code=0):
        """Return the machine of the second run."""
        prepare(self.first)
        self.first.run(code=code)
        self.earlier = self.first.run_id
        return self.first

    def expect(self, kind, actions, name=None):
        answer = self.second.explain()
        cause = only_cause(answer, kind, actions, name)
        assert (answer["run"], answer["against"]) == (self.second.run_id, [self.earlier])
        return cause


class Runners(Laptop):
    """The second run has another checkout, history and output base, and a copy of `cache.dir`."""

    def __init__(self, machine, version, later_version=None):
        self.first = machine(version).use_cache()
        self.second = machine(later_version) if later_version else machine(version, "second")
        self.is_warm = False

    def after_a_run(self, prepare=lambda _: None, code=0):
        super().after_a_run(prepare, code)
        prepare(self.second)
        return self.second.use_cache(restored_from=self.first)


@pytest.fixture
def setting(request, machine):
    kind, version = request.param
    return kind(machine, version)


def on(laptop=(), runners=()):
    """Run a test in each setting, with these versions of Bazel."""
    cases = [*((Laptop, version) for version in laptop), *((Runners, version) for version in runners)]
    ids = [f"{kind.__name__.lower()}{version}" for kind, version in cases]
    return pytest.mark.parametrize("setting", cases, ids=ids, indirect=True)


def adding(*lines):
    return lambda here: here.project.append("BUILD", "\n".join(lines))


def lengthen_path(here):
    here.project.env["PATH"] += ":/nonexistent"


@on(laptop=[7, 8, 9], runners=[7, 8, 9])
def test_a_source(setting):
    here = setting.after_a_run()
    here.project.write("a.txt", "edited\n")
    here.run()
    assert set(setting.expect("source", 3, "a.txt")["targets"]) == {"//:a", "//:ab", "//:ab_test"}


@pytest.mark.parametrize(
    ("file", "old", "new", "actions"),
    [
        ("BUILD", "echo slow", "echo slower", 2),
        ("BUILD", '[":a", ":b"]', '[":a", ":b", ":sized"]', 2),
        ("rules.bzl", "| cksum", "| cat | cksum", ACTIONS - 1),
    ],
    ids=["command", "dependency", "macro"],
)
def test_an_edit_of_a_build_file(machine, file, old, new, actions):
    here = machine(7)
    here.run()
    here.project.replace(file, old, new)
    here.run()
    only_cause(here.explain(), "source", actions, file)


@on(laptop=[7], runners=[7, 8, 9])
def test_an_action_that_is_not_deterministic(setting):
    here = setting.after_a_run(
        adding(
            f'made("dice", script = "{RANDOM}", tags = ["no-cache"])',
            'made("after_dice", [":dice"])',
            'check_test(name = "dice_test", data = [":after_dice"])',
        )
    )
    if setting.is_warm:
        (here.project.root / "bazel-bin/dice.out").unlink()
    here.run()
    assert setting.expect("nondeterministic", 3)["name"].endswith("dice.out")


@on(laptop=[7, 8, 9], runners=[7])
def test_a_flag_in_an_rc_file(setting):
    here = setting.after_a_run()
    line = here.add_rc("build --define=size=2")
    here.run()
    assert setting.expect("flag", 2, "--define=size=2")["origin"].endswith(line)


@on(laptop=[7])
def test_a_flag_in_a_profile(setting):
    here = setting.after_a_run()
    here.project.write(".tfci/big.toml", 'description = "Big"\n[append.bazel]\nargs = ["--define=size=2"]\n')
    here.run("-p", "big")
    assert setting.expect("flag", 2, "--define=size=2")["origin"].endswith(".tfci/big.toml:3")


@on(runners=[7])
def test_a_flag_of_the_command_line_through_a_select_beside_one_that_changes_nothing(setting):
    here = setting.after_a_run()
    here.run("--", "--define=mode=fast", "--verbose_failures", "--jobs=3")
    setting.expect("flag", 2, "--define=mode=fast")


@on(runners=[7])
def test_a_flag_that_holds_the_checkouts_path(setting):
    here = setting.after_a_run(lambda here: here.add_rc(f"build --define=size={here.project.root}"))
    here.run()
    assert setting.expect("flag", 2)["name"].startswith("--define=size=")


@on(laptop=[7])
def test_a_flag_that_renames_a_tests_outputs(setting):
    setting.after_a_run().run("--", "--runs_per_test=2")
    answer = setting.second.explain()
    assert [cause["name"] for cause in answer["causes"]] == ["--runs_per_test=2"], answer


@on(laptop=[7], runners=[7, 8, 9])
def test_the_path(setting):
    here = setting.after_a_run()
    lengthen_path(here)
    here.run()
    setting.expect("variable", ACTIONS, "PATH")


@on(laptop=[7])
def test_a_flag_that_changes_the_path(setting):
    here = setting.after_a_run()
    line = here.add_rc("build --incompatible_strict_action_env")
    here.run()
    (cause,) = here.explain()["causes"]
    assert line in cause["origin"], cause


@on(laptop=[7])
def test_a_variable_that_an_rc_file_sets(setting):
    here = setting.after_a_run()
    line = here.add_rc("build --action_env=FLAVOUR=mint")
    here.run()
    assert setting.expect("variable", ACTIONS, "FLAVOUR")["origin"].endswith(line)


@on(laptop=[7], runners=[7])
def test_a_secret_is_named_and_never_stored(setting):
    def prepare(here):
        here.add_rc("build --action_env=DEPLOY_TOKEN")
        here.project.env["DEPLOY_TOKEN"] = TOKENS[0]

    here = setting.after_a_run(prepare)
    here.project.env["DEPLOY_TOKEN"] = TOKENS[1]
    shown = here.run().text
    setting.expect("variable", ACTIONS, "DEPLOY_TOKEN")
    del here.project.env["DEPLOY_TOKEN"]  # So that masking cannot hide what was stored.
    shown += here.project.tfci("explain").text + here.project.tfci("explain", "--format=json").text
    traces = [trace for token in TOKENS for trace in planting.traces_of("DEPLOY_TOKEN", token)]
    assert not [trace for trace in traces if trace in shown.encode()]
    for one in (setting.first, setting.second):
        folders = (
            one.project.root / "build_output",
            one.project.home / "state",
            one.project.home / "cache/tfci",
        )
        files = [path for folder in folders for path in folder.rglob("*")]
        files += [path for path in one.cache.rglob("*") if "disk" not in path.relative_to(one.cache).parts]
        assert planting.files_with(traces, files) == []


@on(laptop=[7, 8, 9], runners=[7])
def test_a_tool_of_a_rule(setting):
    here = setting.after_a_run()
    here.project.replace("tool.sh", "one", "two")
    here.run()
    setting.expect("tool", 2, "tool.sh")


@on(runners=[7])
def test_another_program_on_the_hosts_path(setting):
    here = setting.after_a_run()
    here.project.write(here.programs / "compiler", "#!/bin/sh\n", executable=True)
    here.run()
    setting.expect("tool", ACTIONS)


def test_the_image(tmp_path):
    with own_image() as image, new_workspace(tmp_path) as project:
        derive(image, "tfci-example:latest", "echo other >/etc/issue")
        project.env["TFCI_CACHE_DIR"] = planting.CACHE
        project.write("BUILD", LOAD + 'joined(name = "a")\njoined(name = "b", deps = [":a"])\n')
        project.job("build", '{ bazel = ["build", "//..."] }')
        project.tfci("run", "build")
        project.tfci("run", "build", env={"TFCI_DOCKER_IMAGE": image})
        assert project.result["cache"]["executed"] == 2
        cause = only_cause(project.tfci("explain", "--format=json").json, "image", 2)
        assert image in cause["name"] + cause["origin"]


@pytest.mark.parametrize(("old", "new"), [(7, 8), (8, 9)])
def test_the_version_of_bazel(machine, old, new):
    setting = Runners(machine, old, new)
    here = setting.after_a_run()
    here.run()
    # An action whose key is the same in both versions is a hit.
    cause = setting.expect("bazel-version", len(here.executed))
    assert planting.VERSIONS[new] in cause["name"] + cause["detail"]


@on(laptop=[7], runners=[7, 8, 9])
def test_stamping(setting):
    def prepare(here):
        here.project.write("status.sh", "echo STABLE_BUILD 1\n")
        here.add_rc("build --stamp --workspace_status_command='sh status.sh'")
        here.project.append("BUILD", 'made("stamped", script = "cat bazel-out/stable-status.txt", stamp = 1)')
        here.project.append("BUILD", 'made("after_stamped", [":stamped"])')

    here = setting.after_a_run(prepare)
    here.project.replace("status.sh", "BUILD 1", "BUILD 2")
    here.run()
    setting.expect("stamping", 2)


@on(laptop=[7], runners=[7, 8, 9])
def test_another_configuration(setting):
    here = setting.after_a_run()
    here.run("--", "-c", "opt")
    setting.expect("configuration", ACTIONS)


@on(laptop=[7, 8, 9], runners=[7])
def test_a_new_target(setting):
    here = setting.after_a_run()
    adding('made("later", [":a"])', 'check_test(name = "later_test", data = [":later"])')(here)
    here.run()
    setting.expect("new", 2)


@on(runners=[7, 8, 9])
def test_entries_that_were_deleted_from_the_disk_cache(setting):
    here = setting.after_a_run()
    entries = [path for path in here.cache.glob("**/ac/*/*") if b"sized.out" in path.read_bytes()]
    for path in entries:
        path.unlink()
    here.run()
    setting.expect("evicted", 2)


def test_entries_that_were_never_uploaded(machine, tmp_path):
    here = machine(7)
    with grpc_cache(tmp_path / "remote") as address:
        flags = ("--set", f"remote.cache=grpc://{address}", "--set", "remote.read_only=true")
        here.run(*flags)
        here.bazel("clean")
        here.run(*flags)
    only_cause(here.explain(), "evicted", ACTIONS)


def test_an_edit_that_another_machine_has_built_is_no_cause(machine, tmp_path):
    here, there = machine(7), machine(7, "second")
    with grpc_cache(tmp_path / "remote") as address:
        flags = ("--set", f"remote.cache=grpc://{address}")
        here.run(*flags)
        for one in (here, there):
            one.project.write("a.txt", "edited\n")
        there.run(*flags)
        here.project.write("b.txt", "edited\n")
        here.run(*flags)
    only_cause(here.explain(), "source", 3, "b.txt")


@on(laptop=[7], runners=[7, 8, 9])
def test_what_may_not_be_cached(setting):
    here = setting.after_a_run(
        adding('made("always", tags = ["no-cache"])', 'check_test(name = "always_test", tags = ["external"])')
    )
    here.run()
    # A warm server keeps the output of an action that no other cache may have.
    kinds = Counter(cause["kind"] for cause in here.explain()["causes"] for _ in range(cause["actions"]))
    assert kinds == {"uncacheable": 1 if setting.is_warm else 2}


@on(laptop=[7, 8, 9], runners=[7])
def test_a_test_that_failed_before(setting):
    here = setting.after_a_run(adding('check_test(name = "red_test", script = "exit 1")'), code=3)
    here.run(code=3)
    assert setting.expect("failed", 1)["targets"] == ["//:red_test"]


@on(laptop=[7, 9])
def test_an_action_that_breaks_fails_again_and_is_mended(setting):
    here = setting.after_a_run(adding('made("fussy", ["a.txt"], script = "grep -q a a.txt")'))
    here.project.write("a.txt", "wrong\n")
    here.run("--", "//:fussy", job="build", code=1)
    only_cause(here.explain(), "source", 1, "a.txt")
    here.run("--", "//:fussy", job="build", code=1)
    only_cause(here.explain(), "failed", 1)
    here.project.write("a.txt", "again\n")
    here.run("--", "//:fussy", job="build")
    only_cause(here.explain(), "source", 1, "a.txt")


@pytest.mark.parametrize("version", planting.VERSIONS)
def test_a_first_run_is_unexplained(machine, version):
    here = machine(version)
    here.run()
    answer = here.explain()
    only_cause(answer, "unexplained", ACTIONS)
    assert answer["against"] == []


def test_edits_on_a_warm_server_whose_logs_are_partial(machine):
    here = machine(7)
    here.run()
    here.project.write("a.txt", "edited\n")
    here.run()
    after_a, executed = here.run_id, here.executed
    here.run()
    assert here.explain()["causes"] == []
    here.project.write("b.txt", "edited\n")
    here.run()
    only_cause(here.explain(), "source", 3, "b.txt")
    only_cause(here.explain(after_a, executed=executed), "source", 3, "a.txt")


@on(laptop=[7], runners=[7])
def test_a_job_that_builds_and_then_tests(setting):
    setting.first.run(job="both")
    here = setting.second
    if not setting.is_warm:
        here.use_cache(restored_from=setting.first)
    here.project.write("a.txt", "edited\n")
    here.run(job="both")
    only_cause(here.explain(), "source", 3, "a.txt")


def test_an_edit_that_one_run_builds_and_the_next_one_tests(machine):
    here = machine(7)
    here.run()
    here.project.write("a.txt", "edited\n")
    here.run("--", "//:a", job="build")
    only_cause(here.explain(), "source", 1, "a.txt")
    here.run()
    only_cause(here.explain(), "source", 2, "a.txt")


def test_a_path_that_changes_and_changes_back(machine):
    here = machine(7)
    path = here.project.env["PATH"]
    here.run()
    lengthen_path(here)
    here.run()
    here.project.env["PATH"] = path
    here.run()
    only_cause(here.explain(), "variable", ACTIONS, "PATH")


@on(runners=[7])
def test_several_causes_at_once(setting):
    sharded = 'shard_count = 2, script = "touch $TEST_SHARD_STATUS_FILE"'
    here = setting.after_a_run(adding(f'check_test(name = "b_test", data = [":b"], {sharded})'))
    here.project.write("b.txt", "edited\n")
    here.project.replace("tool.sh", "one", "two")
    here.run("--", "--define=size=2")
    assert counts(here.explain()) == {
        ("source", "b.txt"): 5,
        ("tool", "tool.sh"): 2,
        ("flag", "--define=size=2"): 2,
    }


def test_against_a_chosen_run(machine):
    here = machine(7)
    here.run()
    first = here.run_id
    lengthen_path(here)
    here.run()
    here.bazel("clean")
    here.run()
    only_cause(here.explain(), "evicted", ACTIONS)
    answer = here.explain("--against", first)
    only_cause(answer, "variable", ACTIONS, "PATH")
    assert answer["against"] == [first]


@on(runners=[7])
def test_an_output_folder_on_another_machine(setting, project):
    here = setting.after_a_run()
    here.project.write("a.txt", "edited\n")
    here.run()
    answer = here.explain()
    copy = shutil.copytree(here.project.root / "build_output", project.root.with_name("downloaded"))
    remove_tree(here.project.root / "build_output")
    elsewhere = project.tfci("explain", copy, "--format=json").json
    only_cause(elsewhere, "source", 3, "a.txt")
    assert [elsewhere[key] for key in ("run", "against", "causes")] == [
        answer[key] for key in ("run", "against", "causes")
    ]


def test_the_summary_tells_only_of_a_rebuild_that_no_edit_suggests(machine):
    def rebuilt(done):
        return re.findall(r"(?m)^\W*Rebuilt\b.*", done.text)

    here = machine(7)
    adding('[made("many%d" % number) for number in range(50)]')(here)
    assert rebuilt(here.run()) == []
    here.project.write("a.txt", "edited\n")
    assert rebuilt(here.run()) == []
    lengthen_path(here)
    (line,) = rebuilt(here.run())
    assert "PATH" in line
    assert f"{len(here.executed)} actions" in line


def test_a_projects_own_json_log_wins(machine, tmp_path):
    here = machine(7)
    here.add_rc(f"build --execution_log_json_file={tmp_path}/own.json")
    here.run()
    assert "//:ab_test" in (tmp_path / "own.json").read_text()
    assert "not recorded" in here.project.tfci("explain").out


@on(laptop=[7, 9])
def test_a_projects_own_compact_log_is_used_and_kept(setting):
    here = setting.after_a_run(lambda here: here.add_rc("build --execution_log_compact_file=own.zst"))
    here.project.write("a.txt", "edited\n")
    here.run()
    setting.expect("source", 3, "a.txt")
    log = here.project.root / "own.zst"
    assert planting.files_with([b"a.txt"], [log]) == [log]


class Graph:
    """Random genrules, and a model of what each one last saw."""

    def __init__(self, project, rng):
        self.project, self.rng = project, rng
        self.deps, self.sources, self.seen = {}, {}, {}
        self.constant = set()  # These give one output whatever their inputs, so a change stops there.
        project.write("BUILD", planting.LOAD)

    def add(self):
        name = f"n{len(self.deps)}"
        deps = self.rng.sample(list(self.deps), min(len(self.deps), self.rng.randint(0, 3)))
        self.deps[name] = deps
        self.edit(name)
        script = "true"
        if self.rng.random() < 0.2:
            self.constant.add(name)
            script = "true) >/dev/null; (true"
        srcs = [f"{name}.txt", *(f":{dep}" for dep in deps)]
        self.project.append("BUILD", f'made("{name}", {srcs}, script = "{script}")')

    def edit(self, name):
        # From few values, so that some edits undo earlier ones.
        self.sources[name] = self.rng.choice([text for text in "xyz" if text != self.sources.get(name)])
        self.project.write(f"{name}.txt", f"{name} {self.sources[name]}\n")

    def inputs(self, name):
        """The text of each source that reaches an action."""
        found = {name: self.sources[name]}
        for dep in set(self.deps[name]) - self.constant:
            found |= self.inputs(dep)
        return found

    def possible_causes(self, name):
        """Return the causes that an action which has just run may be counted under."""
        before, self.seen[name] = self.seen.get(name), self.inputs(name)
        if before is None:
            return {("new", "")}
        return {("source", f"{one}.txt") for one, text in self.seen[name].items() if text != before[one]}


@pytest.mark.parametrize("seed", range(2))
def test_random_edits_of_a_random_graph(machine, seed):
    here, rng = machine(7), random.Random(seed)
    graph = Graph(here.project, rng)
    for _ in range(15):
        graph.add()
    here.run("--", "//...", job="build")
    for name in graph.deps:
        graph.possible_causes(name)
    for _ in range(6):
        for name in rng.sample(list(graph.deps), rng.randint(1, 3)):
            graph.edit(name)
        if rng.random() < 0.4:
            graph.add()
        targets = rng.choice([["//..."], [f"//:{name}" for name in rng.sample(list(graph.deps), 4)]])
        here.run("--", *targets, job="build")
        possible = {label: graph.possible_causes(label.removeprefix("//:")) for label in here.executed}
        assert all(possible.values()), "The model disagrees with Bazel."
        found = Counter()
        for cause in here.explain()["causes"]:
            key = (cause["kind"], "" if cause["kind"] == "new" else cause["name"])
            found[key] += cause["actions"]
            assert all(key in possible[label] for label in cause["targets"]), (cause, possible)
        for key in set(found).union(*possible.values()):
            least = sum(causes == {key} for causes in possible.values())
            assert least <= found[key] <= sum(key in causes for causes in possible.values()), (
                found,
                possible,
            )


@pytest.mark.parametrize("version", [7, 9])
def test_a_broken_link_that_only_the_log_would_read_fails_no_build(machine, version):
    here = machine(version)
    here.project.write("folder/file", "text")
    (here.project.root / "folder/link").symlink_to("nowhere")
    here.project.append(
        "BUILD", 'genrule(name = "g", srcs = ["folder"], outs = ["g.out"], cmd = "cp $</file $@")'
    )
    here.run("--", "//:g", job="build")
    assert (here.project.root / "bazel-bin/g.out").read_text() == "text"
