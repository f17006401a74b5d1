"""Reading build events, beside `json.loads` of each line."""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from measuring import MAX_GROWTH, SCALE, holds, medians, peak_megabytes

from tfci.bazel import build_events

EVENTS = 100_000
TESTS = 5_000
_OUT = "file:///cache/execroot/main/bazel-out/k8-opt"


def events(count: int) -> Iterator[dict[str, Any]]:
    """A suite of a fixed size, and then as many file sets and progress lines as a larger build has."""
    yield {"id": {"started": {}}, "started": {"command": "test"}}
    for n in range(TESTS):
        target = {"label": f"//tensorflow/python/kernel_tests:op_{n}_test", "configuration": {"id": "f" * 64}}
        files = [
            {"name": name, "uri": f"{_OUT}/testlogs/op_{n}_test/{name}"} for name in ("test.log", "test.xml")
        ]
        yield {
            "id": {"targetConfigured": target},
            "configured": {"targetKind": "py_test rule", "testSize": "SMALL"},
        }
        group = {"name": "default", "fileSets": [{"id": str(n)}]}
        yield {"id": {"targetCompleted": target}, "completed": {"success": True, "outputGroup": [group]}}
        yield {"id": {"testResult": target}, "testResult": {"testActionOutput": files, "status": "PASSED"}}
        summary = {"overallStatus": "PASSED", "totalRunDurationMillis": "1234", "passed": files[:1]}
        yield {"id": {"testSummary": target}, "testSummary": summary}
    for n in range((count - 4 * TESTS) // 2):
        files = [{"name": f"op_{n}_{k}.o", "uri": f"{_OUT}/bin/op_{n}_{k}.o"} for k in range(3)]
        yield {
            "id": {"namedSet": {"id": str(n)}},
            "namedSetOfFiles": {"files": files, "fileSets": [{"id": "0"}]},
        }
        yield {
            "id": {"progress": {"opaqueCount": n}},
            "progress": {"stderr": f"[{n} / 80,000] Compiling op.cc\n"},
        }


def only_parse(path: Path) -> None:
    with path.open() as file:
        for line in file:
            json.loads(line)


def measure(count: int, runs: int) -> tuple[dict[str, float], float]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "events.json")
        with path.open("w") as file:
            file.writelines(json.dumps(event) + "\n" for event in events(count))
        assert [test.status for test in build_events.read(path).tests.values()] == ["passed"] * TESTS
        script = f"import pathlib, tfci.bazel.build_events as e; e.read(pathlib.Path({str(path)!r}))"
        times = medians({"tfci": lambda: build_events.read(path), "json": lambda: only_parse(path)}, runs)
        print(f"{count:,} events: tfci {times['tfci']:.2f}s, json.loads {times['json']:.2f}s")
        return times, peak_megabytes([sys.executable, "-c", script])


def main() -> bool:
    (small, small_peak), (large, large_peak) = measure(EVENTS, runs=5), measure(EVENTS * SCALE, runs=3)
    return all(
        [
            holds(f"{EVENTS:,} events, to json.loads", small["tfci"] / small["json"], 4),
            holds(f"{SCALE} times the events, time", large["tfci"] / small["tfci"], MAX_GROWTH),
            holds(f"{SCALE} times the events, memory to {small_peak:.0f} MB", large_peak / small_peak, 1.2),
        ]
    )


if __name__ == "__main__":
    sys.exit(not main())
