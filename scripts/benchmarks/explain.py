"""What recording adds to a run with real Bazel, and what storing and comparing large execution logs costs.

The large logs are generated, and a script in Bazel's place hands them over.
`explain.py N` divides each size by N.
"""

import json
import os
import random
import subprocess
import sys
import time
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from typing import IO, Any

import zstandard
from measuring import MAX_GROWTH, SCALE, TFCI, command, holds, medians, peak_megabytes, workspace
from workspaces import generate

from tfci.bazel.protos import message_type

COMPILES, TARGETS = 60, 1000
SIZES = (12_500, 25_000, 50_000)
JOB = '[jobs.build]\nsteps = [{ bazel = ["build"] }]\n'
RC = """
startup --output_user_root={folder}/bazel
build:kept --disk_cache={folder}/disk
build:bare --execution_log_compact_file= --nogenerate_json_trace_profile
build:bare --noexperimental_profile_include_target_label
"""
SOURCE = """\
#include <map>
#include <string>
int count(const std::string &word) { static std::map<std::string, int> seen; return ++seen[word]; }
"""
COMPILE = """\
[
    genrule(name = "c%d" % n, srcs = ["count.cc"], outs = ["c%d.o" % n], cmd = "g++ -O2 -c $< -o $@")
    for n in range({})
]
"""
BAZEL = """#!/bin/sh
for word; do
  case $word in
    --build_event_json_file=*) cp "$LOGS.events" "${word#*=}" ;;
    --execution_log_compact_file=?*) cp "$LOGS.zst" "${word#*=}" ;;
  esac
done
"""
# The fields of Bazel's spawn.proto that a C++ build fills.
MESSAGES = {
    "Digest": [("hash", 1, "string", False), ("size", 2, "int64", False)],
    "Pair": [("name", 1, "string", False), ("value", 2, "string", False)],
    "Duration": [("seconds", 1, "int64", False)],
    "Metrics": [("total", 1, "Duration", False), ("execution", 8, "Duration", False)],
    "File": [("path", 1, "string", False), ("digest", 2, "Digest", False)],
    "InputSet": [("sets", 4, "uint32", True), ("inputs", 5, "uint32", True)],
    "Output": [("id", 5, "uint32", False)],
    "Spawn": [
        ("args", 1, "string", True),
        ("variables", 2, "Pair", True),
        ("inputs", 4, "uint32", False),
        ("tools", 5, "uint32", False),
        ("outputs", 6, "Output", True),
        ("label", 7, "string", False),
        ("mnemonic", 8, "string", False),
        ("runner", 11, "string", False),
        ("cacheable", 14, "bool", False),
        ("remote_cacheable", 15, "bool", False),
        ("digest", 16, "Digest", False),
        ("metrics", 18, "Metrics", False),
    ],
    "Entry": [
        ("id", 1, "uint32", False),
        ("file", 3, "File", False),
        ("input_set", 6, "InputSet", False),
        ("spawn", 7, "Spawn", False),
    ],
}
ENTRY = message_type(MESSAGES, "Entry")
BIN = "bazel-out/k8-opt/bin"
LIBRARIES = 49  # Of a package. With two compiles each, a generated header and a link, it has 100 actions.
CORE_PACKAGES = 25  # Each uses the one before, and every other package uses them.
FIRST_HEADER = "tensorflow/p0/l0_0.h"
CHANGES = {
    "header": ("source", FIRST_HEADER),
    "path": ("variable", "PATH"),
    "flag": ("flag", "--copt=-DOTHER"),
}


def recording_adds(
    what: str, words: list[str], before: Callable[[], object], runs: int
) -> tuple[float, float]:
    """Return the times of a build with recording and without."""
    work = {
        "recording": command(TFCI, "run", "build", "--", *words),
        "bare": command(TFCI, "run", "build", "--", "--config=bare", *words),
    }
    medians(work, max(1, runs // 3), before)  # Bazel's server gets quicker for a while.
    ours, bare = medians(work, runs, before).values()
    print(f"{what}: {ours:.3f}s with recording, {bare:.3f}s without, {ours / bare:.3f} times", flush=True)
    return ours, bare


def overhead(divisor: int) -> bool:
    compiles, runs = max(1, COMPILES // divisor), max(1, 15 // divisor)
    with workspace() as root:
        generate(root, max(50, TARGETS // divisor))
        with open(".bazelrc", "a") as rc:
            rc.write(RC.format(folder=root.parent))
        Path("tfci.toml").write_text(JOB)
        Path("count.cc").write_text(SOURCE)
        Path("BUILD").write_text(COMPILE.format(compiles))
        command("git", "init")()
        command("git", "add", ".")()
        command("git", "-c", "user.name=bench", "-c", "user.email=bench@example.com", "commit", "-mfirst")()

        def edit_notes() -> None:
            """Each run is of other code, so that none can be taken for a repeat of the last."""
            Path("NOTES").write_text(str(time.time_ns()))

        def clean() -> None:
            """It empties the output base. A new server would add more noise than the target allows."""
            edit_notes()
            command(TFCI, "bazel", "clean")()

        cached = ["--config=kept", "//...", "-//:all"]
        try:
            ours, bare = recording_adds(f"{compiles} C++ compiles", ["//:all"], clean, max(1, runs // 2))
            verdicts = [holds("a build, to one without recording", ours / bare, 1.03)]
            for what, before in (("nothing to do", edit_notes), ("only disk cache hits", clean)):
                ours, bare = recording_adds(what, cached, before, runs)
                counts = json.loads(Path("build_output/result.json").read_text())["cache"]
                assert counts["executed"] == 0, counts
                assert bool(counts["disk_hits"]) == (before is clean), counts
                verdicts.append(holds(f"added to a run with {what}", 1000 * (ours - bare), 50, "ms"))
        finally:
            command(TFCI, "bazel", "shutdown")()
    return all(verdicts)


class LogWriter:
    """Writes the log of a C++ build in which every action is executed, after one of CHANGES or none."""

    def __init__(self, stream: IO[bytes], change: str) -> None:
        self.stream, self.change, self.last_id = stream, change, 0
        self.core: list[int] = []  # For each library, the set of its headers and its dependencies' sets.
        self.flags = [f"-DTF_FEATURE_{n}=1" for n in range(90)] + ["-DOTHER"] * (change == "flag")
        path = "/usr/local/bin:/usr/bin:/bin" + ":/opt/bin" * (change == "path")
        self.variables = [{"name": "PATH", "value": path}, {"name": "PWD", "value": "/proc/self/cwd"}]
        self.toolchain = self.set([self.file(f"external/llvm/include/h{n}.h") for n in range(2000)])

    def entry(self, **fields: Any) -> None:
        data = ENTRY(**fields).SerializeToString()
        size, length = len(data), bytearray()
        while size >= 0x80:
            length.append(size & 0x7F | 0x80)
            size >>= 7
        self.stream.write(bytes([*length, size]) + data)

    def numbered(self, **fields: Any) -> int:
        self.last_id += 1
        self.entry(id=self.last_id, **fields)
        return self.last_id

    def file(self, path: str, version: str = "") -> int:
        content = sha256(f"{path}{version}".encode()).hexdigest()
        return self.numbered(file={"path": path, "digest": {"hash": content, "size": 4096}})

    def set(self, files: list[int], sets: tuple[int, ...] = ()) -> int:
        return self.numbered(input_set={"inputs": files, "sets": sets})

    def action(self, label: str, mnemonic: str, args: list[str], inputs: int, output: str) -> int:
        made = self.file(output, self.change if self.change != "path" else "")
        seconds = {"seconds": 1 + made % 20}
        spawn = {"args": [*args, "-o", output], "variables": self.variables, "outputs": [{"id": made}]}
        spawn |= {"inputs": inputs, "tools": self.toolchain, "label": label, "mnemonic": mnemonic}
        spawn |= {"runner": "linux-sandbox", "cacheable": True, "remote_cacheable": True}
        spawn |= {"digest": {"hash": sha256(f"{output}{self.change}".encode()).hexdigest(), "size": 148}}
        self.entry(spawn=spawn | {"metrics": {"total": seconds, "execution": seconds}})
        return made

    def package(self, number: int) -> None:
        rng, folder = random.Random(number), f"tensorflow/p{number}"
        first = [self.file(FIRST_HEADER, "edited" * (self.change == "header"))] if number == 0 else []
        inputs = self.set([self.file(f"{folder}/ops.td"), *first], (self.toolchain, *self.core[-1:]))
        tool = ["tblgen", *self.flags]
        generated = self.action(f"//{folder}:ops", "Genrule", tool, inputs, f"{BIN}/{folder}/ops.h.inc")
        own, objects = [self.set([generated, *first], tuple(self.core[-1:]))], []
        for library in range(LIBRARIES):
            headers = [self.file(f"{folder}/l{library}_{n}.h") for n in (1, 2, 3)]
            deps = {own[-1], *rng.choices(own, k=3), *rng.choices(self.core or own, k=4)}
            own.append(self.set(headers, tuple(sorted(deps))))
            args = ["clang", *self.flags]
            for repository in rng.sample(range(150), 51):
                args += ["-iquote", f"external/r{repository}", "-iquote", f"{BIN}/external/r{repository}"]
            for name in (f"l{library}", f"l{library}_ops"):
                source, output = f"{folder}/{name}.cc", f"{BIN}/{folder}/_objs/l{library}/{name}.pic.o"
                inputs = self.set([self.file(source)], (own[-1], self.toolchain))
                words = [*args, f"-frandom-seed={output}", "-MF", f"{output[:-1]}d", "-c", source]
                objects.append(self.action(f"//{folder}:l{library}", "CppCompile", words, inputs, output))
        inputs = self.set(objects, (self.toolchain,))
        self.action(f"//{folder}:lib", "CppLink", ["clang", "-shared"], inputs, f"{BIN}/{folder}/lib.so")
        if number < CORE_PACKAGES:
            self.core += own


def write_logs(name: str, actions: int, change: str) -> None:
    later = list(range(CORE_PACKAGES, actions // 100))
    random.Random(change).shuffle(later)  # Bazel numbers its entries anew in each build.
    with open(f"{name}.zst", "wb") as file, zstandard.ZstdCompressor().stream_writer(file) as stream:
        writer = LogWriter(stream, change)
        for number in (*range(min(CORE_PACKAGES, actions // 100)), *later):
            writer.package(number)
    copt = {"optionName": "copt", "optionValue": "-DOTHER", "combinedForm": "--copt=-DOTHER"}
    options = [copt | {"effectTags": ["ACTION_COMMAND_LINES"]}] * (change == "flag")
    events = [
        {"id": {"started": {}}, "started": {"command": "build", "buildToolVersion": "7.7.1"}},
        {
            "id": {"structuredCommandLine": {"commandLineLabel": "canonical"}},
            "structuredCommandLine": {
                "sections": [{"sectionLabel": "command options", "optionList": {"option": options}}]
            },
        },
        {"id": {"buildFinished": {}}, "finished": {"exitCode": {"name": "SUCCESS"}}},
        {
            "id": {"buildMetrics": {}},
            "buildMetrics": {"actionSummary": {"runnerCount": [{"name": "linux-sandbox", "count": actions}]}},
        },
    ]
    Path(f"{name}.events").write_text("".join(json.dumps(event) + "\n" for event in events))


def cost(*argv: str) -> tuple[float, float]:
    """Return a command's seconds, and its peak memory in MB."""
    started = time.perf_counter()
    peak = peak_megabytes(argv)
    return time.perf_counter() - started, peak


def large_logs(actions: int) -> dict[str, tuple[float, float]]:
    """Return the cost of a run that stores a log, and of comparing two after each kind of change."""
    with workspace() as root:
        (root / "bazel").write_text(BAZEL)
        (root / "bazel").chmod(0o755)
        Path("tfci.toml").write_text(JOB)

        def run(change: str, *flags: str) -> list[str]:
            variables = [f"PATH={root}:{os.environ['PATH']}", f"LOGS={root.parent}/log-{change}"]
            return ["env", *variables, TFCI, "run", "build", "--", *flags, "//..."]

        for change in ("", *CHANGES):
            write_logs(f"{root.parent}/log-{change}", actions, change)
        bare, _ = cost(*run("", "--execution_log_compact_file="))
        costs = {"storing": cost(*run(""))}
        first = json.loads(subprocess.check_output([TFCI, "history", "--format=json"]))["runs"][0]["id"]
        kept = sum(path.stat().st_size for path in root.parent.glob("state/**/actions-*"))
        assert kept, "No log was stored."
        given = (root.parent / "log-.zst").stat().st_size
        print(f"{actions:,} actions: {kept / 1e6:.1f} MB kept of Bazel's {given / 1e6:.1f} MB.", end=" ")
        print(f"The run takes {bare:.2f}s with no log.")
        for change, (kind, name) in CHANGES.items():
            command(*run(change))()
            explain = [TFCI, "explain", f"--against={first}", "--format=json"]
            costs[f"comparing after another {change}"] = cost(*explain)
            causes = json.loads(subprocess.check_output(explain))["causes"]
            assert [(one["kind"], one["name"], one["actions"]) for one in causes] == [
                (kind, name, actions)
            ], causes
    for what, (seconds, peak) in costs.items():
        print(f"  {what}: {seconds:.2f}s, {peak:.0f} MB", flush=True)
    return costs


def growth(divisor: int) -> bool:
    sizes = [max(1, size // divisor // 100) * 100 for size in SIZES]
    small, *_, large = [large_logs(size) for size in sizes]
    factor = sizes[-1] / sizes[0]
    limit, verdicts = factor * MAX_GROWTH / SCALE, []
    for what, (seconds, peak) in large.items():
        verdicts += [
            holds(f"{what}, {sizes[-1]:,} actions", seconds, 30, "s"),
            holds("  its memory", peak, 500, "MB"),
            holds(f"  its time, to that of {sizes[0]:,}", seconds / small[what][0], limit),
            holds(f"  its memory, to that of {sizes[0]:,}", peak / small[what][1], limit),
        ]
    return all(verdicts)


def main() -> bool:
    divisor = int(sys.argv[1]) if len(sys.argv) > 1 else 1
    return all([overhead(divisor), growth(divisor)])


if __name__ == "__main__":
    sys.exit(not main())
