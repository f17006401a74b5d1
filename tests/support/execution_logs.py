"""Execution logs in Bazel's compact format, and a stand-in for Bazel that hands one over."""

import hashlib
import json

import zstandard

from tfci.bazel import execution_log
from tfci.bazel.protos import message_type

Entry = message_type(execution_log._MESSAGES, "Entry")
BIN = "bazel-out/k8-fastbuild/bin"


def hashed(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()


class Log:
    def __init__(self):
        self.entries, self._numbers = [], {}
        self.executed = self.hits = 0

    def _add(self, key, **fields):
        if key not in self._numbers:
            self._numbers[key] = len(self._numbers) + 1
            self.entries.append(Entry(id=self._numbers[key], **fields))
        return self._numbers[key]

    def file(self, path, content=""):
        return self._add(path, file={"path": path, "digest": {"hash": hashed(content)}})

    def set(self, files=(), sets=()):
        return self._add((tuple(files), tuple(sets)), input_set={"inputs": files, "sets": sets})

    def action(self, name, inputs=0, *, output="", args=("cc",), env=None, hit=False, seconds=1, **more):
        """An action of the target //:NAME, which makes NAME with some content."""
        spawn = {
            "label": f"//:{name}",
            "args": args,
            "variables": [{"name": key, "value": value} for key, value in (env or {}).items()],
            "inputs": inputs,
            "outputs": [{"id": self.file(f"{BIN}/{name}", output)}],
            "cache_hit": hit,
            "cacheable": True,
            "remote_cacheable": True,
            "metrics": {"total": {"seconds": seconds}},
        }
        self.entries.append(Entry(spawn=spawn | more))
        self.hits += hit
        self.executed += not hit
        return self

    def packed(self):
        return zstandard.compress(b"".join(_delimited(one.SerializeToString()) for one in self.entries))


def _delimited(data):
    size, prefix = len(data), b""
    while size > 0x7F:
        prefix, size = prefix + bytes([size & 0x7F | 0x80]), size >> 7
    return prefix + bytes([size]) + data


def use_stand_in(project):
    project.append(".gitignore", "build_output")
    project.job("job", '{ bazel = ["build", "//..."] }')
    project.commit()
    project.fake(
        "bazel",
        f"""
        for word; do case $word in
          --build_event_json_file=*) cp {project.home}/events "${{word#*=}}" ;;
          --execution_log_compact_file=*) cp {project.home}/log "${{word#*=}}" ;;
        esac; done
        """,
    )


def run_with(project, log, *args, flags=(), is_cold=True, first_seen=None, data=None, env=None):
    """Run the job as if Bazel had written a log, and had had some flags."""
    options = [
        {
            "optionName": flag[2:].partition("=")[0],
            "optionValue": flag.partition("=")[2],
            "combinedForm": flag,
            "effectTags": ["AFFECTS_OUTPUTS"],
        }
        for flag in flags
    ]
    if first_seen is None:
        first_seen = log.executed + log.hits
    summary = {
        "runnerCount": [
            {"name": "local", "count": log.executed},
            {"name": "disk cache hit", "count": log.hits},
        ],
        "actionCacheStatistics": {"missDetails": [{"reason": "NOT_CACHED", "count": first_seen}]},
    }
    events = [
        {
            "id": {"structuredCommandLine": {"commandLineLabel": "canonical"}},
            "structuredCommandLine": {
                "sections": [{"sectionLabel": "command options", "optionList": {"option": options}}]
            },
        },
        {"id": {"buildFinished": {}}, "finished": {"exitCode": {}}},
        {
            "id": {"buildMetrics": {}},
            "buildMetrics": {
                "actionSummary": summary,
                "cumulativeMetrics": {"numBuilds": 1 if is_cold else 2},
            },
        },
    ]
    (project.home / "events").write_text("".join(json.dumps(event) + "\n" for event in events))
    (project.home / "log").write_bytes(log.packed() if data is None else data)
    return project.tfci("run", "job", *args, env=env)


def causes(project, *args):
    """Each cause's kind, name and number of actions."""
    found = project.tfci("explain", "--format=json", *args).json["causes"]
    return [(cause["kind"], cause["name"], cause["actions"]) for cause in found]
