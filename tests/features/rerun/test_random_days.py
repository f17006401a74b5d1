"""A state machine, with real Bazel: `--failed` exits 0 only if the tests have run, and no failure is open."""

import json
import random
import shutil

import pytest

from support.project import wait_for
from support.suites import FAILS, PASSES, add_test

pytestmark = pytest.mark.docker

TESTS = "abc"
STEPS = 30
# An empty file can still be made, as on a real full disk.
FULL_STATE_DISK = """
import errno, os, sys

def refuse(event, args):
    is_write = event == "open" and set(args[1] or "") & set("wa")
    is_new_folder = event == "os.mkdir" and not os.path.exists(args[0])
    if (is_write or is_new_folder) and "/state/tfci/checkouts/" in str(args[0]):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(args[0]))

sys.addaudithook(refuse)
"""


class Day:
    """The oracle knows only which tests are broken, and when the job was asked for."""

    def __init__(self, project, seed):
        self.project, self.random = project, random.Random(seed)
        self.broken = set()
        self.owed = set()  # They have been broken ever since a run that should have shown it.
        self.is_untried = False  # The job was asked for, and has not begun since.
        self.done = []

    def tfci(self, *args, code=None):
        launcher = self.project.launcher
        if self.random.random() < 0.15:
            self.done.append("on a full disk:")
            self.project.inject(FULL_STATE_DISK)
        try:
            return self.project.tfci(*args, code=code)
        finally:
            self.project.launcher = launcher

    def has_asked_for_job(self, *, has_begun):
        self.owed |= self.broken
        self.is_untried = not has_begun

    def edit(self):
        name = self.random.choice(TESTS)
        self.broken ^= {name}
        self.owed &= self.broken
        add_test(self.project, name, FAILS if name in self.broken else PASSES)

    def mend_all(self):
        self.broken, self.owed = set(), set()
        for name in TESTS:
            add_test(self.project, name, PASSES)

    def run(self):
        self.tfci("run", "test", code=3 if self.broken else 0)
        self.has_asked_for_job(has_begun=True)

    def run_one(self):
        name = self.random.choice(TESTS)
        if self.random.random() < 0.5:
            self.tfci("run", "any", f"//:{name}")
        else:
            self.tfci("run", "test", f"--only=//:{name}")
            self.is_untried = False
            self.owed |= self.broken & {name}

    def run_another_job(self):
        self.tfci("run", "lint", "--set", f"export.CODE={self.random.choice('01')}")

    def refuse(self):
        self.tfci("run", "test", self.random.choice(["--no-such-option", "--profiles=none"]), code=2)
        self.is_untried = True

    def kill(self):
        result = self.project.root / "build_output/result.json"
        before = result.read_bytes()
        process = self.project.start("run", "test")
        wait_for(lambda: result.is_file() and result.read_bytes() != before)
        process.kill()
        self.project.finish(process, code=None)
        self.has_asked_for_job(has_begun=True)

    def move_history(self):
        if history := self.project.state("history"):
            shutil.move(history, self.project.home / f"moved-{self.random.random()}")

    def delete_index(self):
        if index := self.project.state("history/tfci-index.sqlite"):
            index.unlink()

    def failed(self):
        done = self.tfci("run", "--failed", "--format=json")
        self.done.append(f"exit {done.code}")
        if done.code == 0:
            result = json.loads(done.out)
            # A pass of another job's failures says which of the test job's are still open.
            if result["job"] in ("test", "") or "has open failures too" not in done.err:
                assert not self.owed, self.done
            if result["job"] in ("test", ""):
                assert not self.is_untried, self.done
        return done


@pytest.mark.parametrize("seed", range(3))
def test_a_random_day(suite, seed):
    suite.job("lint", "exit $CODE")
    day = Day(suite, seed)
    day.mend_all()
    suite.commit("three tests")
    suite.tfci("run", "test")
    moves = [
        *[day.edit, day.failed] * 4,
        *[day.run, day.run_one, day.run_another_job] * 2,
        *(day.mend_all, day.refuse, day.kill, day.move_history, day.delete_index),
    ]
    for _ in range(STEPS):
        move = day.random.choice(moves)
        day.done.append(move.__name__)
        move()
    day.failed()
    # It does not pass by always refusing: a mended failure is closed by one rerun.
    day.mend_all()
    add_test(suite, "a", FAILS)
    suite.tfci("run", "test", code=3)
    day.mend_all()
    assert [test["label"] for test in suite.tfci("run", "--failed", "--format=json").json["tests"]] == [
        "//:a"
    ]
