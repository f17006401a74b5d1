"""The secrets that only a job's planned steps show."""

from collections.abc import Iterable, Iterator

from tfci.bazel import arguments
from tfci.masking import Finder
from tfci.plan import Command, Step
from tfci.profiles.config import Config


def in_steps(config: Config, finder: Finder, steps: Iterable[Step]) -> Iterator[str]:
    """Yield the secrets in the commands' own variables, and in the headers that their Bazel configs send."""
    for step in steps:
        if not isinstance(step, Command):
            continue
        yield from finder.in_variables(step.env)
        if step.bazel and step.bazel.verb in step.argv:
            verb = step.bazel.verb
            flags = arguments.parse(config.rc.flags_in_force(verb, step.argv[step.argv.index(verb) + 1 :]))
            yield from finder.in_arguments(arguments.words_of(one for one in flags if "header" in one.name))
