"""Setting up the base for trials, with its own job, settings and image."""

import os
from dataclasses import replace
from pathlib import Path

from tfci.errors import UsageError
from tfci.execution.base_checkout import check_out_base, local_files
from tfci.features.triage.result import TriageListener
from tfci.features.triage.trials import Site
from tfci.jobs import fingerprint
from tfci.jobs.planning import make_plan
from tfci.plan import Command
from tfci.profiles.catalog import is_path
from tfci.profiles.compose import compose
from tfci.profiles.config import Config
from tfci.request import Rerun, Subset
from tfci.workspace.checkout import Checkout


def at_base(here: Site, commit: str, listener: TriageListener) -> Site | None:
    """Check out the base in tfci's worktree, or return None if its job lacks the step that failed.

    The caller holds the triage lock.
    """
    main, request = here.config, here.request
    checkout = check_out_base(main, commit, local_files(main), listener)
    # The base's own tfci.toml, or a flag that the change adds would make the base fail too.
    profiles = tuple(_profile_at(main, checkout, name) for name in here.selection.profiles)
    selection = replace(here.selection, profiles=profiles)
    try:
        site = Site("base", main, compose(checkout, selection), selection, request)
        step = _same_step(here, site)
        if step is None:
            listener.info("The base's job lacks the step that failed.")
            return None
        subset = Subset.of_one_step(step, request.subset.steps[here.step_id])
        request = replace(request, subset=subset, rerun=Rerun())
        if site.config.settings.docker.rebuild:
            # Under its usual name, the image is the one that the change has built.
            own_image = (f"docker.image=tfci-base:{checkout.key}", "docker.pull=false")
            selection = replace(selection, sets=(*selection.sets, *own_image))
        config = compose(checkout, selection)
        make_plan(config, request)
    except UsageError as error:
        listener.info(f"The base lacks this job. {error.message}")
        return None
    return Site("base", main, config, selection, request)


def _same_step(here: Site, base: Site) -> str | None:
    """Return the ID of the base's step that the failed one stands for."""
    if not here.steps:
        return here.step_id
    flags, patterns = _flags_of(here.config, here.step), here.patterns_of(here.step)
    alike = [step for step in base.steps if _flags_of(base.config, step) == flags]
    same = [step.id for step in alike if base.patterns_of(step) == patterns]
    if same:
        return here.step_id if here.step_id in same else same[0]
    if len(alike) == 1:
        return alike[0].id
    # The change has edited the step, unless it has added some.
    return here.step_id if len(here.steps) == len(base.steps) else None


def _flags_of(config: Config, step: Command) -> str:
    return fingerprint.of_steps(config, [step], config.new_masker(step.argv))


def _profile_at(main: Config, base: Checkout, name: str) -> str:
    """Return a profile's name, or for the path of a file that the base has too, the path there."""
    if not is_path(name):
        return name
    root = main.checkout.root
    path = Path(os.path.abspath(name if os.path.exists(name) else root / name))
    if path.is_relative_to(root) and (base.root / path.relative_to(root)).is_file():
        return str(base.root / path.relative_to(root))
    return str(path)
