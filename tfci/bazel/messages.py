"""Finding Bazel's own error messages in its output."""

import re
from collections.abc import Iterator

from tfci.masking import without_escapes

_STARTS = ("ERROR: ", "FATAL: ", "WARNING: errors encountered while analyzing")
_NEXT_MESSAGE = re.compile(
    r"(?m)^(?=(?:ERROR|FATAL|WARNING|INFO|DEBUG|FAIL|FAILED|FLAKY|TIMEOUT|SUBCOMMAND|Loading|Analyzing):"
    r"|\[[\d,]+ / [\d,]+\]|Computing main repo mapping|Use --verbose_failures"
    r"|Target \S+ (?:failed|up-to-date))"
)
_ADVICE = re.compile(r"(?m)^Use --sandbox_debug .*\n?")
_SUBJECT = re.compile(
    r"\(from target (\S+)\)|(?:analyzing|Analysis of) target '([^']+)'|toolchains for target (\S+)"
)
# These only say that something else went wrong.
_SAYS_NOTHING = re.compile(
    r"ERROR: (Build did NOT complete|command succeeded, but|Couldn't start the build|Build failed\."
    r"|build interrupted|Interrupted|.* failed: not all targets|.*(errors|ERRORS) during .* phase)"
)
_ONLY_NAMES_A_TARGET = re.compile(
    r".*(?:it will not be built\.|Analysis of target '[^']+' failed[;:]?(?: build aborted:?)?)"
    r"\s*(?:Analysis failed)?"
)
_LONGEST = 32 * 1024


def errors(output: str) -> Iterator[str]:
    """Yield each error message, with the lines that belong to it."""
    if not any(start in output for start in _STARTS):
        return
    for message in _NEXT_MESSAGE.split(without_escapes(output).replace("\r", "")):
        if message.startswith(_STARTS) and not _SAYS_NOTHING.match(message):
            if len(message) > _LONGEST:
                message = message[:_LONGEST].rpartition("\n")[0]  # Half a secret could not be masked.
            message = _ADVICE.sub("", message).strip()
            if not _ONLY_NAMES_A_TARGET.fullmatch(message):
                yield message


def subject(message: str) -> str:
    """Return the target whose action or analysis failed, or an empty string for another kind of error."""
    match = _SUBJECT.search(message.partition("\n")[0])
    return (match[1] or match[2] or match[3]) if match else ""
