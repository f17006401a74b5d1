"""Histories to bisect, with a shell command as the test."""

CHECK = 'exit "$(cat code)"'


def history(project, codes):
    """A commit for each exit code that CHECK is to give."""
    commits = []
    for number, code in enumerate(codes):
        project.write("code", str(code))
        commits.append(project.commit(f"commit {number}"))
    return commits


def bisect(project, commits, *args, code=0, command=CHECK, env=None):
    what = ["--command", command] if command else []
    ends = ["--good", commits[0], "--bad", commits[-1]]
    return project.tfci("bisect", *ends, *what, "--format", "json", *args, code=code, env=env)


def touch(project, name):
    project.write(name, "")
    return project.commit(name)
