"""tfci clean and tfci container"""

from collections.abc import Iterator

import click

from tfci.cli import formats, options
from tfci.errors import CannotRun
from tfci.execution import locks
from tfci.features.bisect.snapshot import Snapshot
from tfci.features.maintenance import cleanup
from tfci.profiles.config import Config, ProfileSelection
from tfci.report.screen import Screen
from tfci.util.units import format_size
from tfci.workspace.checkout import Checkout, state_home


@click.command("clean")
@click.option(
    "--all", "everything", is_flag=True, help="Clean every checkout, and the shared downloads and images."
)
@click.option("--history", "with_history", is_flag=True, help="Remove the history of runs too.")
@options.selection
@options.dry_run
def command(everything: bool, with_history: bool, selection: ProfileSelection, dry_run: bool) -> None:
    """Remove the containers and Bazel output of this checkout, and of deleted ones.

    From the output folder, only tfci's own wheels in extra_wheels/ go. The disk cache, pending restores
    and bisection journals stay. The folder that cache.dir names is trimmed.
    """
    screen, messages, total = Screen(), options.messages(), 0
    checkout = options.current_checkout()
    options.refuse_misspelt(checkout, selection)
    histories = cleanup.histories(checkout, selection, messages, everything=everything)
    items = cleanup.earlier_wheels(checkout, selection, everything=everything)
    items += cleanup.things_to_clean(checkout, messages, everything=everything)
    if with_history:
        items += [*histories, *_bisection_copies(checkout, everything=everything)]
    for item in items:
        if dry_run or item.remove_if_idle():
            total += item.size or 0
            size = "" if item.size is None else format_size(item.size)
            screen.lines([[(f"{size:>10}  ", "bold"), (item.description, ""), (f"  {item.name}", "dim")]])
        else:
            messages.warn(f"A run is using {item.name}, so it stays.")
    if config := cleanup.kept_cache(checkout, selection):
        total += _trim_cache(config, screen, dry_run=dry_run)
    screen.say(f"{'Would free' if dry_run else 'Freed'} {format_size(total)}.", "bold")
    for item in () if with_history else histories:
        screen.say(f"The history in {item.name} takes {format_size(item.size or 0)}; --history removes it.")


def _trim_cache(config: Config, screen: Screen, *, dry_run: bool) -> int:
    """Trim cache.dir and say what is left. Return the bytes that this frees."""
    from tfci.execution import cache_keeping

    assert config.cache
    left = cache_keeping.trim(config, options.messages(), dry_run=dry_run)
    if left is None:
        return 0
    size = f"{'would take' if dry_run else 'takes'} {format_size(left.size)}"
    screen.say(f"The cache in {config.cache.dir} {size}, after a trim of {format_size(left.freed)}.")
    return left.freed


def _bisection_copies(checkout: Checkout, *, everything: bool) -> Iterator[cleanup.Removable]:
    """Yield the copies of the user's files that bisections keep for a resume."""
    for folder in sorted(state_home().glob(f"checkouts/{'*' if everything else checkout.key}/bisect*")):
        if (snapshot := Snapshot(folder)).copies():
            lock = locks.bisect_lock_name(folder.parent.name)
            yield cleanup.Removable(
                "a bisection's copies of your files", str(folder), None, snapshot.discard, (lock,)
            )


@click.group("container")
def container() -> None:
    """List and remove tfci's containers."""


@container.command("list")
@formats.option()
def list_containers(output_format: str) -> None:
    """List your containers, one for each checkout."""
    containers = cleanup.own_containers(cleanup.engines_in_use(options.messages()))
    if output_format == "json":
        rows = [
            {"name": one.name, "state": one.state, "image": one.image, "checkout": str(one.checkout)}
            for one in containers
        ]
        formats.print_json({"schema": 1, "containers": rows})
    else:
        Screen().lines(
            [(f"{one.name:<42}", "bold"), (f"{one.state:<9}", "dim"), (str(one.checkout), "")]
            for one in containers
        )


@container.command()
@click.argument("names", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Remove the containers of every checkout.")
def remove(names: tuple[str, ...], everything: bool) -> None:
    """Remove this checkout's container, or the named ones. Bazel's output stays."""
    screen = Screen()
    chosen = cleanup.containers_to_remove(
        options.current_checkout(), names, options.messages(), everything=everything
    )
    for one in chosen:
        if not one.remove_if_idle():
            raise CannotRun(f"A run is using {one.name}.", "Stop that run first.")
        screen.say(f"Removed {one.name}.")
    if not chosen:
        screen.say("There is no container to remove.")
