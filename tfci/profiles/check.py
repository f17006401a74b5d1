"""Validating several profile lists at once, for `tfci profiles check`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from tfci.errors import ConfigErrors
from tfci.events import Notifier
from tfci.profiles.catalog import Catalog
from tfci.profiles.compose import compose
from tfci.profiles.config import ProfileSelection
from tfci.workspace.checkout import Checkout


def own_profiles(checkout: Checkout, selection: ProfileSelection) -> Iterator[ProfileSelection]:
    """Yield a selection for each profile that is not built in."""
    catalog = Catalog(checkout)
    for name in filter(catalog.is_own, catalog.names()):
        # One that needs a config can be judged only beside a platform.
        if not any(profile.spec.needs_config for profile in catalog.chain(name, name)):
            yield replace(selection, profiles=(name,))


def check_all(checkout: Checkout, selections: Iterable[ProfileSelection], notifier: Notifier) -> None:
    """Compose each selection, report each warning once, and raise the problems of all together."""
    problems: list[str] = []
    warnings: list[str] = []
    for selection in selections:
        try:
            warnings += compose(checkout, selection).warnings
        except ConfigErrors as errors:
            problems += errors.problems
    for warning in dict.fromkeys(warnings):
        notifier.warn(warning)
    if problems:
        raise ConfigErrors(problems)
