"""Giving a Bazel command other targets, while every flag stays as it was."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from tfci.bazel import arguments, flag_table
from tfci.bazel.rc import BazelRc
from tfci.errors import UsageError
from tfci.plan import CommandLine

# Well below the shortest limit on a command line, which is 8,191 characters for Windows' cmd.
_LONGEST_LIST = 4000
_RC_COPY = "narrowed.bazelrc"


def narrow(
    rc: BazelRc, whole: CommandLine, targets: Sequence[str], *, verb: str, folder: Path
) -> CommandLine:
    """Return the command for only these targets, with a verb that may differ. Its files go in `folder`."""
    startup, files = whole.startup, {}
    words = flags_without_targets(rc, whole.verb, whole.words, new_verb=verb)
    if rc.names_targets(verb, words):
        # These patterns apply to every command, and no flag takes a pattern back.
        copy = folder / _RC_COPY
        startup, files[copy] = rc.files.startup_for_copy(startup, copy), rc.copy_without_targets()
    # In a pattern file, # starts a comment.
    if sum(map(len, targets)) > _LONGEST_LIST and not any("#" in target for target in targets):
        listing = folder / "targets.txt"
        files[listing] = "".join(f"{target}\n" for target in targets)
        return CommandLine(startup, verb, [*words, f"{arguments.PATTERN_FILE}={listing}"], files)
    return CommandLine(startup, verb, [*words, "--", *targets], files)


def reads_rc_copy(line: CommandLine) -> bool:
    """Return whether `narrow` has taken the patterns of the rc files from a command."""
    return any(Path(name).name == _RC_COPY for name in arguments.values(line.startup, "--bazelrc"))


def as_build(rc: BazelRc, whole: CommandLine, *, folder: Path) -> CommandLine:
    """Return the command that builds what a test command would test, with the same flags."""
    line = narrow(rc, whole, rc.patterns(whole.verb, whole.words), verb="build", folder=folder)
    if file := arguments.last_value(rc.flags_in_force(whole.verb, whole.words), arguments.PATTERN_FILE):
        return replace(line, words=arguments.add_flags(line.words, [f"{arguments.PATTERN_FILE}={file}"]))
    if not rc.names_targets(whole.verb, whole.words):
        # `bazel build` passes when it has no target.
        raise UsageError(
            f"--mode build cannot tell the targets of the job's `bazel {whole.verb}`.",
            "Name them in the step or in the checkout's rc files, or pass --only TARGET.",
        )
    return line


def flags_without_targets(rc: BazelRc, verb: str, words: Sequence[str], *, new_verb: str) -> list[str]:
    """Return flags that mean to `new_verb` what `words` mean to `verb`, without the targets that they name.

    A config is replaced by its own flags if it holds patterns, or if the new verb would read it differently.
    """
    own, inherited = (arguments.without_targets(rc.flags_in_force(one, ())) for one in (verb, new_verb))
    flags = arguments.words_of(_after_common_start(own, inherited))
    for argument in arguments.parse(arguments.without_targets(words)):
        if argument.name != "--config":
            flags += argument.words
            continue
        expansion = rc.expansion(verb, argument.value)
        if arguments.names_targets(expansion) or expansion != rc.expansion(new_verb, argument.value):
            flags += arguments.without_targets(expansion)
        else:
            flags.append(f"--config={argument.value}")
    return arguments.words_of(one for one in arguments.parse(flags) if not _is_only_for(one, verb, new_verb))


def _is_only_for(flag: arguments.Argument, verb: str, new_verb: str) -> bool:
    """Return whether a flag is one that only the first verb takes, such as `--verbose_test_summary`."""
    return flag_table.accepts(verb, flag.name) and not flag_table.accepts(new_verb, flag.name)


def _after_common_start(words: Sequence[str], others: Sequence[str]) -> list[arguments.Argument]:
    parsed = list(arguments.parse(words))
    for index, (one, other) in enumerate(zip_longest(parsed, arguments.parse(others))):
        if one != other:
            return parsed[index:]
    return []
