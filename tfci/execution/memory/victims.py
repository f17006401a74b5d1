"""Finding what the kernel killed in a call of Bazel.

The kernel's count says that something was killed, but not what. An exit code says what died, but not why.
A victim needs both, and must show no error of its own. What a test prints proves nothing.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path

from tfci.bazel import exit_codes
from tfci.bazel.build_events import Build, FailedAction
from tfci.bazel.test_cases import read_cases
from tfci.diagnostics.scanner import Scanner
from tfci.result import Attempt
from tfci.util.files import read_tail

# The last is what becomes of -9 when a wrapper in Python passes it on.
_SIGKILL_CODES = (137, -9, 247)
_TEST_EXIT_CODE = re.compile(r"exited with error code (-?\d+)")
# In any action, a compiler's driver or make names the program that was killed.
_DRIVERS_REPORT = re.compile(
    r"(?m)Killed signal terminated program \S|: Killed \(program |unable to execute command: Killed$"
    r"|ld terminated with signal 9\b|\*\*\* \[.*\] Killed$"
)
# The command of such an action is one driver, which fails with 1 when the program that it runs is killed.
_COMPILER = re.compile(r"(?:Cpp|Cc|Objc|Cuda|Go|Swift)\w*(?:Compile|Link|LTO)\w*|Rustc\w*")
# As gcc, clang, collect2, nvcc's shell, rustc, Go and Python put it.
_SIGN = re.compile(
    r"(?m)(?:^|\d )Killed(?:$|  )|Killed signal terminated program|: Killed(?:$| \(program)"
    r"|(?:terminated with|killed by|signal:) (?:signal )?9\b|signal: killed|Signals\.SIGKILL"
    r"|(?:error code|exit status) (?:137|-9)\b"
)
_LOST_WORKER = re.compile(r"Worker process (?:did not return a WorkResponse|quit or closed its stdin)")
# A line by which a compiler or a test reports a fault of the code, and the lines that only follow a kill.
_OWN_ERROR = re.compile(
    r"\berror(?:\[\w+\])?: |^not ok\b|^(?:--- )?FAIL(?:ED)?\b|^\[  FAILED  \]|undefined reference"
)
_AFTERMATH = re.compile(r"command failed due to signal|could not compile|linking with `.*` failed")
_LOST_SERVER = "Server terminated abruptly"
_SIGN_BYTES = 4096  # A process that is killed is among the last to be heard of.


@dataclass
class Victims:
    """What was killed in one call. It is false if there is nothing to try again."""

    actions: list[FailedAction] = field(default_factory=list)
    attempts: dict[str, list[Attempt]] = field(default_factory=dict)  # By the test's label.
    has_bazel: bool = False  # Its server or its client.
    is_certain: bool = True  # Otherwise more died than the kernel killed, and nothing tells which are which.
    # If the kernel killed more than died, the targets that may have failed because they lost a process.
    suspects: set[str] = field(default_factory=set)

    def __bool__(self) -> bool:
        return bool(self.actions or self.attempts or self.has_bazel)


def find(build: Build, code: int, output: str, kills: float, scanner: Scanner) -> Victims:
    """Return the victims of a call, during which the kernel killed some number of processes."""
    victims = Victims()
    if not kills:
        return victims
    is_lost = code in _SIGKILL_CODES or (code == exit_codes.CRASHED and _LOST_SERVER in output)
    victims.has_bazel = is_lost and not build.complete
    deaths = victims.has_bazel + _add_actions(victims, build, scanner) + _add_tests(victims, build, scanner)
    victims.is_certain = deaths <= kills
    if deaths >= kills:
        victims.suspects.clear()
    return victims


def _add_actions(victims: Victims, build: Build, scanner: Scanner) -> int:
    """Sort the failed actions into victims and suspects, and return how many processes have died."""
    deaths, has_lost_worker, broken = 0, False, set()
    for action in build.failed_actions:
        printed = build.messages.get(action.label, "")
        # Bazel's message stands in for a log that is not on this machine.
        text = _end_of(action.log) or printed.partition("\n")[2]
        is_of_lost_worker = bool(_LOST_WORKER.search(printed))
        has_died = not is_of_lost_worker and _has_died(action, text)
        has_lost_worker = has_lost_worker or is_of_lost_worker  # One worker can have many actions.
        deaths += has_died
        if _has_own_error(action.log, scanner) or (not is_of_lost_worker and _reports_error(text)):
            broken.add(action.label)
        elif has_died or is_of_lost_worker:
            victims.actions.append(action)
        else:
            victims.suspects.add(action.label)
    victims.suspects -= broken
    return deaths + has_lost_worker


def _has_died(action: FailedAction, last_words: str) -> bool:
    if action.exit_code in _SIGKILL_CODES or _DRIVERS_REPORT.search(last_words):
        return True
    return bool(_COMPILER.fullmatch(action.mnemonic) and _SIGN.search(last_words))


def _add_tests(victims: Victims, build: Build, scanner: Scanner) -> int:
    """Sort the failed attempts of tests in the same way."""
    deaths = 0
    for test in build.tests.values():
        for attempt in test.attempts:
            # Bazel itself kills a test that times out, and that has another status.
            if attempt.status != "FAILED" or attempt.cached or attempt.is_remote:
                continue
            if _exit_code(attempt) not in _SIGKILL_CODES:
                # Even with an error of its own, since that is how a runner reports a lost process.
                victims.suspects.add(test.label)
                continue
            deaths += 1
            if not _had_failed(attempt, scanner):
                victims.attempts.setdefault(test.label, []).append(attempt)
    return deaths


def _exit_code(attempt: Attempt) -> int | None:
    """Return the code in the XML that Bazel writes for a test which ends without having written its own."""
    case = next(read_cases(attempt.xml), None)
    if not (case and case.is_placeholder and case.failures):
        return None
    found = _TEST_EXIT_CODE.fullmatch(case.failures[0].message)
    return int(found[1]) if found else None


def _had_failed(attempt: Attempt, scanner: Scanner) -> bool:
    """Return whether a test had reported a failure before it died."""
    if _has_own_error(attempt.log, scanner):
        return True
    return not all(_SIGN.search(excerpt.text) for excerpt in scanner.test_log(attempt.log))


def _has_own_error(log: str, scanner: Scanner) -> bool:
    try:
        return any(map(_reports_error, scanner.log_blocks(log)))
    except OSError:
        return False


def _reports_error(text: str) -> bool:
    errors = filter(_OWN_ERROR.search, text.splitlines())
    return any(not (_SIGN.search(line) or _AFTERMATH.search(line)) for line in errors)


def _end_of(log: str) -> str:
    return read_tail(Path(log), _SIGN_BYTES).decode(errors="replace") if log else ""
