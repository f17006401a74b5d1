"""What Bazel's exit codes mean."""

BUILD_FAILED = 1
BAD_COMMAND_LINE = 2
TESTS_FAILED = 3
NO_TESTS = 4
QUERY_FAILED = 7
INTERRUPTED = 8
OUT_OF_HEAP = 33
CRASHED = 37
EXTERNAL_DEPENDENCY = 48
# After these, the build events account for every target.
ENDS_IN_ORDER = (0, BUILD_FAILED, TESTS_FAILED, NO_TESTS)
TRANSIENT_ERRORS = {32, 34, 38, 39}

_MEANINGS = {
    BUILD_FAILED: "the build failed",
    BAD_COMMAND_LINE: "Bazel refused the command line",
    TESTS_FAILED: "tests failed",
    NO_TESTS: "no test matched",
    6: "the program could not be started",
    QUERY_FAILED: "the query failed",
    INTERRUPTED: "Bazel was interrupted",
    9: "another Bazel command holds the lock",
    32: "a remote service failed",
    OUT_OF_HEAP: "Bazel ran out of memory",
    34: "remote execution or caching failed",
    36: "Bazel met a fault of the machine",
    CRASHED: "Bazel crashed",
    38: "the build event service failed",
    39: "the remote cache evicted a file that was needed",
    45: "the build event service refused the results",
    EXTERNAL_DEPENDENCY: "an external dependency could not be resolved",
}


def meaning(code: int) -> str:
    """Describe an exit code, as part of a sentence."""
    return _MEANINGS.get(code, f"Bazel ended with code {code}")
