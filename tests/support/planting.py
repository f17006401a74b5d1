"""Machines with the host's Bazel on which to plant the cause of a rebuild.

Each action appends its label to a ledger as it runs, so neither Bazel nor tfci is asked what was executed.
"""

import contextlib
import functools
import hashlib
import os
import re
import shutil
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import zstandard

from tfci.util.files import remove_tree

from support.bazel9 import add_stub_modules
from support.project import Project

# Where scripts/test installs them. Read on import, before a test gives tfci another cache folder.
TOOLS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tfci-dev")
VERSIONS = {7: "7.7.1", 8: "8.7.0", 9: "9.0.0"}
# Like Bazelisk, it lets the version change while PATH and its programs stay the same.
LAUNCHER = f'#!/bin/sh\nexec "{TOOLS}/bazel$(cut -c1 .bazelversion)/path/bazel" "$@"\n'
RC = """\
startup --output_user_root={home}/cache/bazel
startup --host_jvm_args=-XX:TieredStopAtLevel=1 --host_jvm_args=-XX:+UseSerialGC
common --noenable_bzlmod
build --spawn_strategy=local --noincompatible_strict_action_env
build --define=size=1
"""
RULES = """\
def made(name, srcs = [], script = "true", **kwargs):
    native.genrule(
        name = name,
        srcs = srcs,
        outs = [name + ".out"],
        cmd = "echo //:%s >>LEDGER; (cat /dev/null $(SRCS); " % name + script + ") | cksum >$@",
        **kwargs
    )

def _check(ctx):
    script = ctx.actions.declare_file(ctx.label.name + ".sh")
    text = "#!/bin/sh\\necho //:%s >>LEDGER\\n%s\\n" % (ctx.label.name, ctx.attr.script)
    ctx.actions.write(script, text, is_executable = True)
    return [DefaultInfo(executable = script, runfiles = ctx.runfiles(ctx.files.data))]

check_test = rule(
    _check,
    test = True,
    attrs = {"data": attr.label_list(allow_files = True), "script": attr.string()},
)
"""
LOAD = 'load(":rules.bzl", "check_test", "made")\n'
BUILD = """\
made("a", ["a.txt"])
made("b", ["b.txt"])
made("ab", [":a", ":b"])
check_test(name = "ab_test", data = [":ab"])
made("tooled", tools = ["tool.sh"], script = "$(location tool.sh)")
made("after_tooled", [":tooled"])
made("sized", script = "echo $(size)")
made("after_sized", [":sized"])
config_setting(name = "fast", define_values = {"mode": "fast"})
made("picked", script = select({":fast": "echo fast", "//conditions:default": "echo slow"}))
made("after_picked", [":picked"])
"""
ACTIONS = 10  # Those of BUILD.
CACHE = ".tfci-cache"


class Machine:
    """A checkout, a history and a Bazel server."""

    def __init__(self, project, version, shared):
        self.project, self.version, self.shared = project, version, shared
        self.programs = shared / "bin"
        self.executed = []  # The labels of the last run's actions.
        project.job("test", '{ bazel = ["test", "--keep_going", "//..."] }')
        project.job("build", '{ bazel = ["build"] }')
        project.job("both", '{ bazel = ["build", "//..."] }', '{ bazel = ["test", "//..."] }')
        project.write(".gitignore", "/bazel-*\n")
        project.write(".bazelrc", RC.format(home=project.home))
        project.write("rules.bzl", RULES.replace("LEDGER", str(shared / "ledger")))
        project.write("BUILD", LOAD + BUILD)
        project.write("a.txt", "a\n")
        project.write("b.txt", "b\n")
        project.write("tool.sh", "#!/bin/sh\necho one\n", executable=True)
        add_stub_modules(project.root, "")
        project.write(".bazelversion", f"{VERSIONS[version]}\n")
        project.git("tag", "clean", project.commit("the workspace"))
        project.env["PATH"] = f"{self.programs}:/usr/bin:/bin"
        self._env = dict(project.env)

    def reset(self):
        """Leave only the server and the first commit."""
        project = self.project
        if (project.home / "cache/bazel").exists():
            self.bazel("clean")
        project.git("checkout", "-qf", "-B", "main", "clean")
        project.git("clean", "-ffdxq")
        project.env = dict(self._env)
        for folder in ("state", "cache/tfci/checkouts"):
            remove_tree(project.home / folder)
        for program in self.programs.iterdir():
            if program.name != "bazel":
                program.unlink()
        return self

    def bazel(self, *words):
        argv = [self.programs / "bazel", *words]
        subprocess.run(argv, cwd=self.project.root, capture_output=True, check=True)

    def use_cache(self, restored_from=None):
        self.project.env["TFCI_CACHE_DIR"] = CACHE
        if restored_from:
            # Without the files' times, as some CI hosts restore it.
            shutil.copytree(restored_from.cache, self.cache, copy_function=shutil.copy)
        return self

    @property
    def cache(self):
        return self.project.root / CACHE

    def add_rc(self, line):
        """Return the new line's place."""
        self.project.append(".bazelrc", line)
        return f".bazelrc:{len(self.project.read('.bazelrc').splitlines())}"

    def run(self, *args, job="test", code=0):
        ledger = self.shared / "ledger"
        ledger.write_text("")
        done = self.project.tfci("run", job, *args, code=code)
        self.executed = ledger.read_text().split()
        return done

    @property
    def run_id(self):
        return self.project.history()[0]["id"]

    def explain(self, *args, executed=None):
        """Return the answer, once it is seen to count each executed action once."""
        executed = self.executed if executed is None else executed
        answer = self.project.tfci("explain", *args, "--format=json").json
        causes = answer["causes"]
        assert answer["schema"] == 1
        assert sum(cause["actions"] for cause in causes) == len(executed), (causes, executed)
        seconds = [cause["seconds"] for cause in causes]
        assert seconds == sorted(seconds, reverse=True)
        for cause in causes:
            assert cause["actions"] > 0
            assert cause["targets"]
            assert set(cause["targets"]) <= set(executed), cause
        return answer


@contextlib.contextmanager
def machines(folder):
    """Gives a machine, as new, by its Bazel's version and a name. Each keeps its server until the end."""
    (folder / "bin").mkdir()
    (folder / "bin/bazel").write_text(LAUNCHER)
    (folder / "bin/bazel").chmod(0o755)
    made = []
    with contextlib.ExitStack() as stack:

        @functools.cache
        def make(version, name):
            if not (TOOLS / f"bazel{version}/path/bazel").exists():
                pytest.skip(f"needs Bazel {version}, which scripts/test installs")
            project = stack.enter_context(Project.new(folder / f"{name}{version}"))
            made.append(Machine(project, version, folder))
            return made[-1]

        try:
            yield lambda version, name="first": make(version, name).reset()
        finally:
            with ThreadPoolExecutor() as pool:  # Each takes two seconds.
                list(pool.map(lambda machine: machine.bazel("shutdown"), made))


def counts(answer):
    return {(cause["kind"], cause["name"]): cause["actions"] for cause in answer["causes"]}


def only_cause(answer, kind, actions, name=None):
    """Return the answer's one cause, which must be this one."""
    found = [(cause["kind"], cause["actions"], name and cause["name"]) for cause in answer["causes"]]
    assert found == [(kind, actions, name)], answer["causes"]
    return answer["causes"][0]


def traces_of(name, value):
    """A variable's value, and the start of each hash against which a guess of it could be tried."""
    yield value.encode()
    for text in (value, f"{name}={value}", f"{name}\0{value}"):
        hashes = [hashlib.new(kind, text.encode()) for kind in ("md5", "sha1", "sha256", "sha512")]
        for function in (hashlib.blake2b, hashlib.blake2s):
            hashes += [function(text.encode(), digest_size=size) for size in (8, 16, 32)]
        for digest in (one.digest()[:6] for one in (*hashes, hashlib.blake2b(text.encode()))):
            yield from (digest, digest.hex().encode())


def unpacked(data):
    """Some bytes, and each zstd or gzip stream that starts anywhere in them."""
    yield data
    for found in re.finditer(rb"\x28\xb5\x2f\xfd|\x1f\x8b\x08", data):
        is_gzip = found[0].startswith(b"\x1f")
        reader = zlib.decompressobj(31) if is_gzip else zstandard.ZstdDecompressor().decompressobj()
        with contextlib.suppress(zlib.error, zstandard.ZstdError):
            inner = reader.decompress(data[found.start() :])
            if len(inner) > 0 and inner != data:
                yield from unpacked(inner)


def files_with(traces, files):
    return [
        path
        for path in files
        if path.is_file() and any(trace in data for data in unpacked(path.read_bytes()) for trace in traces)
    ]
