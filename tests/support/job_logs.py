"""What each CI host would obey in a job's log, by the rules of its documentation and its source."""

import re

HOSTS = {
    "github": {"GITHUB_ACTIONS": "true"},
    "gitlab": {"GITLAB_CI": "true"},
    "buildkite": {"BUILDKITE": "true"},
}


def commands_that_github_obeys(log):
    token = None
    for line in re.split("[\r\n]", log):
        if "##[" in line:
            yield line
        elif token:
            token = None if line == f"::{token}::" else token
        elif line.startswith("::stop-commands::"):
            token = line.rpartition(":")[2]
        elif line.lstrip().startswith("::"):
            yield line
    assert token is None


def markers_that_gitlab_obeys(log):
    """Yield `start TITLE` and `end`. Each section must be collapsed, have a name of its own, and end."""
    names, current = set(), None
    for found in re.finditer(r"section_(start|end):\d+:([\w.-]+)(\[.*?\])?\r\x1b\[0K(.*)", log):
        action, name, options, title = found.groups()
        if action == "start":
            assert (current, options, name in names) == (None, "[collapsed=true]", False)
            names.add(current := name)
        else:
            assert name == current
            current = None
        yield f"{action} {title}".strip()
    assert current is None


def headers_that_buildkite_obeys(log):
    for line in re.split("[\r\n]", re.sub(r"\x1b\[[\d;]*[mK]", "", log)):
        if re.match(r"(---|\+\+\+|~~~)(\s|$)|\^\^\^\s+\+\+\+", line):
            yield line


def obeyed(host, log):
    """The markers in a log, with every duration as `T`."""
    readers = {
        "github": commands_that_github_obeys,
        "gitlab": markers_that_gitlab_obeys,
        "buildkite": headers_that_buildkite_obeys,
    }
    return [re.sub(r" in \d[^,]*", " in T", marker) for marker in readers[host](log)]
