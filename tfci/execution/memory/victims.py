"""Finding what the kernel killed in a call of Bazel.

The kernel's count says that something was killed, but not what. A sign of SIGKILL says what died, not why.
A victim needs both, and must show no error of its own.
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

_SIGKILL_CODES = (137, -9)
# As a shell, gcc, clang, collect2, rustc, Go, Python and Bazel's own test.xml put it.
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
    """What looks killed in one call."""

    actions: list[FailedAction] = field(default_factory=list)
    attempts: dict[str, list[Attempt]] = field(default_factory=dict)  # By the test's label.
    has_bazel: bool = False  # Its server or its client.
    is_certain: bool = True  # Otherwise more died than the kernel killed, and nothing tells which are which.

    def __bool__(self) -> bool:
        return bool(self.actions or self.attempts or self.has_bazel)


def find(build: Build, code: int, output: str, kills: float, scanner: Scanner) -> Victims:
    """Return the victims of a call, during which the kernel killed some number of processes."""
    victims = Victims()
    if not kills:
        return victims
    deaths, has_lost_worker = 0, False
    for action in build.failed_actions:
        printed = build.messages.get(action.label, "")
        if _has_own_error(action.log, scanner):
            continue
        # Bazel's message stands in for a log that is not on this machine.
        text = _end_of(action.log) or printed.partition("\n")[2]
        if _LOST_WORKER.search(printed):
            has_lost_worker = True  # One worker can have many actions.
        elif (action.exit_code in _SIGKILL_CODES or _SIGN.search(text)) and not _reports_error(text):
            deaths += 1
        else:
            continue
        victims.actions.append(action)
    for test in build.tests.values():
        if attempts := [attempt for attempt in test.attempts if _looks_killed(attempt, scanner)]:
            victims.attempts[test.label] = attempts
            deaths += len(attempts)
    is_lost = code in _SIGKILL_CODES or (code == exit_codes.CRASHED and _LOST_SERVER in output)
    victims.has_bazel = is_lost and not build.complete
    victims.is_certain = deaths + has_lost_worker + victims.has_bazel <= kills
    return victims


def _looks_killed(attempt: Attempt, scanner: Scanner) -> bool:
    # Bazel itself kills a test that times out, and that has another status.
    if attempt.status != "FAILED" or attempt.cached or attempt.is_remote:
        return False
    has_sign = bool(_SIGN.search(_end_of(attempt.log)))
    for case in read_cases(attempt.xml):
        for failure in case.failures:
            if _SIGN.search(f"{failure.message}\n{failure.text}"):
                has_sign = True
            elif not case.is_placeholder:
                return False
    if not has_sign or _has_own_error(attempt.log, scanner):
        return False
    return all(_SIGN.search(excerpt.text) for excerpt in scanner.test_log(attempt.log))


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
