"""tfci clean and tfci container"""

from functools import partial

import click

from tfci.cli import options
from tfci.errors import CannotRun, UsageError
from tfci.execution import inventory
from tfci.execution.engine import Engine
from tfci.report.screen import Screen
from tfci.units import format_size


@click.command("clean")
@click.option(
    "--all", "everything", is_flag=True, help="Every checkout's, and the shared downloads and images."
)
@options.dry_run
def command(everything: bool, dry_run: bool) -> None:
    """Remove the containers and Bazel output of this checkout, and of deleted ones.

    The output folder, with its disk cache, stays. So do pending restores and bisection journals.
    """
    screen, total = Screen(), 0
    try:
        engine = Engine()
    except CannotRun as error:
        engine = None
        options.notes().warn(f"Containers are left out. {error.message}")
    for item in list(inventory.items(options.here(), engine, everything=everything)):
        if dry_run or inventory.remove_if_idle(item.remove, item.keys):
            total += item.size or 0
            size = "" if item.size is None else format_size(item.size)
            screen.lines([[(f"{size:>10}  ", "bold"), (item.what, ""), (f"  {item.name}", "dim")]])
        else:
            options.notes().warn(f"A run is using {item.name}, so it stays.")
    screen.lines([[(f"{'Would free' if dry_run else 'Freed'} {format_size(total)}.", "bold")]])


@click.group("container")
def container() -> None:
    """List and remove tfci's containers."""


@container.command("list")
@options.output_format()
def list_containers(form: str) -> None:
    """List your containers, one for each checkout."""
    rows = [
        {"name": c.name, "state": c.state, "image": c.image, "checkout": str(c.checkout)}
        for c in inventory.containers(Engine())
    ]
    if form == "json":
        options.print_json({"schema": 1, "containers": rows})
    else:
        Screen().lines(
            [[(f"{r['name']:<42}", "bold"), (f"{r['state']:<9}", "dim"), (r["checkout"], "")] for r in rows]
        )


@container.command()
@click.argument("names", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Those of every checkout.")
def remove(names: tuple[str, ...], everything: bool) -> None:
    """Remove this checkout's container, or the named ones. Bazel's output stays."""
    engine, root = Engine(), options.here().root
    known = inventory.containers(engine)
    if unknown := set(names) - {one.name for one in known}:
        raise UsageError(f"tfci has no container {min(unknown)}.", "`tfci container list` shows them.")
    chosen = [one for one in known if everything or (one.name in names if names else one.checkout == root)]
    for one in chosen:
        if not inventory.remove_if_idle(partial(engine.remove, one.name), (one.key,)):
            raise CannotRun(f"A run is using {one.name}.", "Stop that run first.")
        click.echo(f"Removed {one.name}.")
    if not chosen:
        click.echo("There is no container to remove.")
