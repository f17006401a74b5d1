"""Merging many shards of 1,000 tests, each test with ten cases. One test in a hundred has failed."""

import subprocess
import sys
from pathlib import Path

from measuring import TFCI, holds, medians, peak_megabytes, workspace

from tfci.execution.results import complete_record, new_id, now
from tfci.masking import Masker
from tfci.record import Invocation, RunRecord, StepRecord
from tfci.report import junit
from tfci.request import Shard, StepTargets
from tfci.result import Case, Result, StepResult, Target
from tfci.runs import output_folder
from tfci.runs.record_file import record_json

SHARDS, TESTS, CASES = 64, 1000, 10
FEWER = 8
MOST_SECONDS, MOST_MEGABYTES = 10, 300
TESTS_FAILED = 3


def write_shard(folder: Path, shard: Shard) -> None:
    """Write the output folder that such a shard leaves."""
    (folder / "logs").mkdir(parents=True)
    cases = [Case(f"Case{number}", "OpTest", 0.01) for number in range(CASES)]
    labels = [f"//project/package_{shard.index}/kernels:op_{number}_test" for number in range(TESTS)]
    tests = [Target(label, "passed", seconds=1.5, cases=cases) for label in labels]
    for number, test in enumerate(tests[::100]):
        test.status, test.log = "failed", str(folder / f"logs/{number}.log")
        Path(test.log).write_text(f"{test.label} says a line\n" * 1000)
    failed = StepTargets(tuple(labels[::100]))
    step = StepRecord("main-1", "test", "test", StepTargets(tuple(labels)), failed=failed, split="same")
    record = RunRecord(new_id(), "run", "", "", now(), 0, Invocation("test"), scope="shard", shard=shard)
    record.steps = [step]
    steps = [StepResult("test", "host", ["bazel", "test"], "failed", TESTS_FAILED)]
    result = Result("test", [], [], None, [], [], {}, now(), "", steps, "failed", TESTS_FAILED, tests=tests)
    result.id, result.shard = record.id, shard
    complete_record(record, result)
    (folder / output_folder.RESULT).write_text(output_folder.result_json(result, folder))
    (folder / output_folder.RECORD).write_bytes(record_json(record))
    with (folder / output_folder.JUNIT).open("wb") as file:
        junit.write_tests(file, result, Masker())


def merge_command(count: int) -> list[str]:
    """Write some shards, and return a command that merges them into a new folder, as a pipeline does."""
    for index in range(1, count + 1):
        write_shard(Path(f"{count}/{index}").absolute(), Shard(index, count))
    script = f'"$0" merge {count} --set output.dir=merged-$$; [ $? = {TESTS_FAILED} ]'
    return ["sh", "-c", script, TFCI]


def main() -> bool:
    with workspace():
        many, few = merge_command(SHARDS), merge_command(FEWER)
        seconds = medians(
            {
                "many": lambda: subprocess.run(many, stdout=subprocess.DEVNULL, check=True),
                "few": lambda: subprocess.run(few, stdout=subprocess.DEVNULL, check=True),
            },
            runs=3,
        )
        what = f"merging {SHARDS} shards of {TESTS:,} tests"
        held = [
            holds(what, seconds["many"], MOST_SECONDS, "s"),
            holds(f"{what}, memory", peak_megabytes(many), MOST_MEGABYTES, "MB"),
            holds(f"that against {FEWER} shards", seconds["many"] / seconds["few"], 1.2 * SHARDS / FEWER),
        ]
    return all(held)


if __name__ == "__main__":
    sys.exit(not main())
