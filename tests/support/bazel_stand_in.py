"""Stands in for Bazel where none can be had. Each file NAME.test is the test //:NAME.

A test fails if its text has "fail", and stays silent for minutes if it has "hang".
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WORDS = sys.argv[1:]
FLAGS = dict(word.split("=", 1) for word in WORDS if word.startswith("--") and "=" in word)


def start_server(pid_file):
    """Leave a process behind, in the way that Bazel's client starts its server."""
    argv = [sys.executable, "-S", "-c", "import time; time.sleep(300)", f"--workspace_directory={Path.cwd()}"]
    options = {"start_new_session": True}
    if sys.platform == "win32":
        options = {"creationflags": subprocess.DETACHED_PROCESS | subprocess.CREATE_NEW_PROCESS_GROUP}
    nothing = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    Path(pid_file).write_text(str(subprocess.Popen(argv, cwd=sys.prefix, **nothing, **options).pid))


def hang():
    try:
        Path("bazel.pid").write_text(str(os.getpid()))
        for _ in range(3000):
            time.sleep(0.1)
    except KeyboardInterrupt:
        Path("interrupted").touch()
        sys.exit(8)


def run_test(file, logs):
    """Yield a test's events."""
    text = file.read_text(encoding="utf-8").strip()
    if "hang" in text:
        hang()
    failure = f'<failure message="{text}"/>' if "fail" in text else ""
    case = f'<testsuite name="s"><testcase classname="s" name="case">{failure}</testcase></testsuite>'
    outputs = []
    for name, content in (("test.log", text), ("test.xml", case)):
        (path := logs / f"{file.stem}-{name}").write_text(content, encoding="utf-8")
        outputs.append({"name": name, "uri": path.as_uri()})
    label, status = (
        {"label": f"//:{file.stem}", "configuration": {"id": "c"}},
        "FAILED" if failure else "PASSED",
    )
    runs = int(FLAGS.get("--runs_per_test", 1))
    yield {"id": {"targetConfigured": label}, "configured": {"testSize": "SMALL"}}
    yield {"id": {"targetCompleted": label}, "completed": {"success": True}}
    for run in range(1, runs + 1):
        result = {"status": status, "testActionOutput": outputs, "testAttemptDurationMillis": "1"}
        yield {"id": {"testResult": label | {"run": run, "shard": 1, "attempt": 1}}, "testResult": result}
    yield {"id": {"testSummary": label}, "testSummary": {"overallStatus": status, "runCount": runs}}


def write_events(*events):
    Path(FLAGS["--build_event_json_file"]).write_text("".join(f"{json.dumps(one)}\n" for one in events))


def main():
    if "build" in WORDS:  # It is asked which targets a job has.
        labels = [{"targetConfigured": {"label": f"//:{file.stem}"}} for file in Path().glob("*.test")]
        write_events(
            {"id": {"started": {}}, "started": {}},
            {"id": {"workspace": {}}, "workspaceInfo": {"localExecRoot": str(Path(__file__).parent / "a/b")}},
            {"id": {"pattern": {}}, "children": labels},
        )
        return 0
    if "test" not in WORDS:
        return 0 if "shutdown" in WORDS else 2
    if pid_file := os.environ.get("SERVER_PID_FILE"):
        start_server(pid_file)
    names = [word.removeprefix("//:") for word in WORDS if word.startswith("//:")]
    files = [file for file in sorted(Path().glob("*.test")) if "//..." in WORDS or file.stem in names]
    logs = Path(tempfile.mkdtemp(dir=Path(__file__).parent))
    started = {"command": "test", "uuid": logs.name, "startTimeMillis": "0", "buildToolVersion": "7.7.1"}
    events = [{"id": {"started": {}}, "started": started}]
    events += (event for file in files for event in run_test(file, logs))
    code = 3 if any(event.get("testSummary", {}).get("overallStatus") == "FAILED" for event in events) else 0
    events.append(
        {"id": {"buildFinished": {}}, "finished": {"exitCode": {"code": code}, "finishTimeMillis": "1"}}
    )
    write_events(*events)
    return code


if __name__ == "__main__":
    sys.exit(main())
