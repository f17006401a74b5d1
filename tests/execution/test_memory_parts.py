"""The cgroup's files, the flags, the signs of a kill, and when a lesson holds."""

import json
import time
from dataclasses import replace

import pytest

from tfci.bazel.build_events import Build, FailedAction
from tfci.diagnostics.scanner import Scanner
from tfci.execution.memory import calls, lessons, victims
from tfci.execution.memory.ledger import Ledger
from tfci.execution.memory.policy import Habit
from tfci.record import Invocation, RunRecord, Tree
from tfci.result import Attempt, Target
from tfci.runs import memory_lessons
from tfci.runs.compaction import to_share
from tfci.runs.record_file import has_lessons, parse_record, record_json
from tfci.system import memory

GIB = 1 << 30
EVENTS = "low 0\nhigh 0\nmax 40\noom 3\noom_kill {}\noom_group_kill 0\n"
CONTROL = "oom_kill_disable 0\nunder_oom 0\noom_kill {}\n"


@pytest.mark.parametrize(
    ("own", "files", "kills", "limit"),
    [
        ("0::/", {"memory.events": EVENTS.format(2), "memory.max": f"{GIB}\n"}, 2, (GIB, False)),
        (
            "0::/ci/job/step",
            {
                "ci/memory.events": EVENTS.format(9),
                "ci/memory.max": f"{2 * GIB}\n",
                "ci/job/memory.events": EVENTS.format(1),
                "ci/job/memory.max": "max\n",
                "ci/job/step/cgroup.procs": "",
            },
            1,
            (2 * GIB, False),
        ),
        (
            "4:memory:/docker/abc\n0::/",
            {
                "memory/memory.oom_control": CONTROL.format(5),
                "memory/memory.stat": "rss 4096\nhierarchical_memory_limit 9223372036854771712\n",
            },
            5,
            (8 * GIB, True),
        ),
        ("", {}, None, (8 * GIB, True)),
    ],
)
def test_the_files_of_both_versions(tmp_path, own, files, kills, limit):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    files |= {"proc/self/cgroup": f"{own}\n", "proc/meminfo": f"MemTotal:        {8 << 20} kB\n"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (memory.kills_on_host(tmp_path), memory.limit_on_host(tmp_path)) == (kills, limit)


@pytest.mark.parametrize(
    ("own", "added"),
    [
        ("", "--jobs=4"),
        ("--jobs=2", ""),
        ("-j 3", ""),
        ("--jobs=HOST_CPUS*.25", ""),
        ("--jobs=200 --remote_executor=grpc://x", "--local_resources=cpu=4"),
        ("--remote_executor=grpc://x --local_resources=cpu=2", ""),
        (
            "--remote_executor=grpc://x --local_resources=cpu=2 --local_test_jobs=8",
            "--local_resources=cpu=2 --local_test_jobs=4",
        ),
    ],
)
def test_only_local_work_is_limited_and_a_lower_number_holds(own, added):
    assert calls.width_flags(own.split(), 4, cores=16) == added.split()


def find(project, log, kills, actions=1, mnemonic="CppCompile", code=1):
    path = str(project.write("stderr", log))
    build = Build(failed_actions=[FailedAction(f"//:{n}", "o", mnemonic, code, path) for n in range(actions)])
    return victims.find(build, 1, "", kills, Scanner(project.root, project.compose().new_masker()))


@pytest.mark.parametrize(
    ("log", "is_killed"),
    [
        ("gcc: fatal error: Killed signal terminated program cc1plus\n", True),
        ("collect2: fatal error: ld terminated with signal 9 [Killed]\n", True),
        (
            "clang: error: unable to execute command: Killed\n"
            "clang: error: linker command failed due to signal\n",
            True,
        ),
        ("a.cc:1:1: error: no\ngcc: fatal error: Killed signal terminated program cc1plus\n", False),
        ("a.cc:1:1: error: 'Killed' was not declared\n", False),
    ],
)
def test_a_victim_needs_the_count_and_a_sign_and_no_error_of_its_own(project, log, is_killed):
    assert (bool(find(project, log, kills=1)), bool(find(project, log, kills=0))) == (is_killed, False)


def test_more_deaths_than_kills_leave_a_doubt(project):
    assert [find(project, "Killed\n", kills, actions=2).is_certain for kills in (1, 2)] == [False, True]


@pytest.mark.parametrize(("code", "is_killed"), [(137, True), (247, True), (1, False)])
def test_only_the_exit_code_shows_that_a_script_was_killed(project, code, is_killed):
    found = find(project, "Killed\n", 1, mnemonic="Genrule", code=code)
    assert (bool(found), found.suspects) == (is_killed, set() if is_killed else {"//:0"})


@pytest.mark.parametrize(
    "log",
    ["g++: fatal error: Killed signal terminated program cc1plus\n", "make: *** [Makefile:2: a] Killed\n"],
)
def test_a_driver_in_a_script_tells_of_its_kill(project, log):
    assert find(project, log, 1, mnemonic="Genrule").actions
    assert not find(project, log, 0, mnemonic="Genrule")


BAZELS_XML = """<testsuites><testsuite name="t"><testcase name="t" status="run" duration="1">
<error message="exited with error code {}"></error></testcase></testsuite></testsuites>"""
OWN_XML = (
    '<testsuite><testcase name="a"><failure message="exited with error code 137"/></testcase></testsuite>'
)
ATTEMPTS = {
    "killed": (BAZELS_XML.format(137), ""),
    "failed first": (BAZELS_XML.format(137), "[  FAILED  ] A.b\n"),
    "says so": (BAZELS_XML.format(1), "Killed\n"),
    "own xml": (OWN_XML, "Killed\n"),
}


@pytest.mark.parametrize(
    ("tests", "kills", "killed", "suspects", "is_certain"),
    [
        (["says so", "own xml"], 1, [], ["says so", "own xml"], True),
        (["killed", "says so"], 1, ["killed"], [], True),
        (["killed", "says so"], 2, ["killed"], ["says so"], True),
        (["failed first", "says so"], 1, [], [], True),
        (["killed", "failed first"], 1, ["killed"], [], False),
    ],
)
def test_each_kill_is_put_down_to_one_test(project, tests, kills, killed, suspects, is_certain):
    build = Build()
    for name in tests:
        xml, log = (str(project.write(f"{name}.{n}", text)) for n, text in enumerate(ATTEMPTS[name]))
        attempt = Attempt(1, 1, passed=False, is_last=True, log=log, xml=xml, status="FAILED")
        build.tests[name] = Target(name, "failed", attempts=[attempt])
    found = victims.find(build, 3, "", kills, Scanner(project.root, project.compose().new_masker()))
    assert (list(found.attempts), found.suspects, found.is_certain) == (killed, set(suspects), is_certain)


def test_a_failure_stands_although_the_server_was_killed_before_it_wrote_the_event():
    line = (
        "ERROR: BUILD:1:8: Executing genrule {0} failed: ({1}): bash failed: error (from target {0}) bash\n"
    )
    output = (
        line.format("//:flaky", "Exit 1") + line.format("//:large", "Killed") + "FAIL: //:test (see log)\n"
    )
    ledger, build = Ledger(None), Build()
    ledger.sort_out(build, victims.Victims(has_bazel=True), output)
    assert (ledger.errors, ledger.has_failed_test, ledger.exit_code(0)) == ({"//:flaky"}, True, 1)
    assert ledger.mark_suspects(build) == ["//:flaky", "//:test"]


def test_a_transient_error_repeats_no_action_that_has_failed(project):
    failure = {"failureDetail": {"spawn": {"spawnExitCode": 1}}}
    event = {"id": {"actionCompleted": {"primaryOutput": "out", "label": "//:flaky"}}, "action": failure}
    events = project.write("events", json.dumps(event) + "\n")
    project.fake(
        "bazel",
        f"""
        [ ! -e called ] || exit 0
        for word; do case $word in --build_event_json_file=*) cp {events} "${{word#*=}}" ;; esac; done
        touch called; exit 39
        """,
    )
    project.job("build", '{ bazel = ["build", "--keep_going", "//..."] }')
    project.tfci("run", "build", "--set=bazel.retries=1", code=39)
    assert [target["label"] for target in project.result["build_failures"]] == ["//:flaky"]


def new_record():
    return RunRecord("0123abcd", "run", "", "", "", 1, Invocation("test"), tree=Tree("a" * 40))


def test_a_lesson_holds_until_the_machine_or_the_code_has_changed():
    record, habit = new_record(), Habit(6, ("//:large",), 1)
    key = lessons.key_of(record, "main-1", 16 * GIB, 16)
    lessons.learn(record, key, habit)
    assert lessons.key_of(record, "main-1", 16 * GIB - 4096, 16) == key
    assert lessons.recall(record, lessons.key_of(record, "main-1", 32 * GIB, 16), 16) is None
    record.memory = [replace(record.memory[0], learnt_ns=time.time_ns() - 8 * 86400 * 10**9)]
    assert lessons.recall(record, key, 16) == habit
    record.tree = Tree("b" * 40)
    assert [lessons.recall(record, key, 16) for _ in range(2)] == [Habit(8, ("//:large",), 2)] * 2


def test_a_lesson_from_the_future_does_not_hold_for_ever():
    record = new_record()
    lessons.learn(record, "key", Habit(3, (), 3))
    record.memory = [replace(record.memory[0], learnt_ns=2 * time.time_ns(), tree="other")]
    assert lessons.recall(record, "key", 16) == Habit(4, (), 4)


def test_lessons_are_shared_and_joined_and_odd_ones_are_dropped():
    one, other = new_record(), new_record()
    assert not has_lessons(record_json(one))
    lessons.learn(one, "key", Habit(4, ("//:a",), 2))
    lessons.learn(other, "key", Habit(8, ("//:b",), 1))
    lessons.learn(other, "odd", Habit(8, ("--flag",), 1))
    data = record_json(to_share(other))
    assert has_lessons(data)
    [lesson] = memory_lessons.joined([one, parse_record(data, "a record")])
    assert (lesson.jobs, set(lesson.large), lesson.large_jobs) == (4, {"//:a", "//:b"}, 1)


def test_bazels_own_heap_has_its_own_remedy(project):
    project.fake("bazel", "exit 33")
    project.job("build", '{ bazel = ["build", "//..."] }')
    assert "--host_jvm_args=-Xmx" in project.tfci("run", "build", code=33).text
    assert project.result["memory"] is None
