"""A remote for a shared history, and records to fill it with."""

import subprocess
import time
from collections import Counter

from tfci import record
from tfci.events import Listener
from tfci.request import Inputs
from tfci.runs import shared

SYMPTOM = "case:T.test\nno answer"
PASSED = record.TestRuns("passed", 1, seconds=1.5)


def git(folder, *args, stdin=None):
    done = subprocess.run(["git", "-C", folder, *args], input=stdin, capture_output=True, check=True)
    return done.stdout.decode().strip()


def new_remote(folder):
    subprocess.run(["git", "init", "-q", "--bare", "-b", "main", folder], check=True)
    return folder


def runs(failed, count):
    symptoms = Counter({SYMPTOM: failed} if failed else {})
    return record.TestRuns("failed" if failed else "passed", count, failed, symptoms, 1.5)


def new_record(number, tests, *, commit="a" * 40, kind="run", project=":."):
    """A clean run of the job `test`. One with a higher number is later."""
    started = time.time_ns() // 10**13 * 10**13 + number
    made = record.RunRecord(
        f"{number:08x}", kind, project, "", "2026-01-05T00:00:00Z", started, record.Invocation("test")
    )
    made.tree, made.inputs, made.tests = record.Tree(commit), Inputs("flags", {}, {}, "image", "7"), tests
    made.verdict = "failed" if made.failing_tests else "passed"
    made.scope = "whole" if kind == "run" else "part"
    return made


def push(remote, records):
    return shared.push(remote.parent, str(remote), records, Listener())


def files_in(remote):
    return git(remote, "ls-tree", "--name-only", shared.REF).split()


def write_file(remote, name, content):
    """Put a file into the history, as a faulty writer might."""
    blob = git(remote, "hash-object", "-w", "--stdin", stdin=content)
    rows = [row for row in git(remote, "ls-tree", shared.REF).splitlines() if not row.endswith(f"\t{name}")]
    tree = git(remote, "mktree", stdin="\n".join([*rows, f"100644 blob {blob}\t{name}"]).encode())
    git(remote, "update-ref", shared.REF, git(remote, "commit-tree", "-m", "edit", tree))
