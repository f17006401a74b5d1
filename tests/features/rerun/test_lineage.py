"""Which later runs say something of a failure. The oracle is that it fails while `f` says "broken"."""

import pytest

from tfci.features.rerun.lineage import Lineage
from tfci.workspace.checkout import Checkout

# Each day's moves: write a file, commit, amend, or any other git command. RED and PASS mark the two runs.
DAYS = [
    "f=broken RED f=mended PASS other=1",
    "f=broken RED f=mended PASS commit other=1",
    "f=broken commit RED f=mended commit PASS f=mended-more",
    "f=broken commit RED f=mended amend PASS other=1 amend",
    "f=broken commit RED f=mended amend PASS other=1 commit",
    "f=broken RED checkout:f PASS other=1",
    "f=broken RED f=mended PASS f=broken other=1",
    "f=broken commit RED f=mended PASS checkout:f other=1",
    "f=broken RED stash PASS stash:pop f=broken-still",
    "f=broken RED stash other=1 commit PASS stash:pop commit",
    "f=broken commit RED checkout:HEAD~ PASS checkout:main other=1",
    "f=broken commit RED checkout:HEAD~ PASS checkout:main f=broken-still amend",
    "f=broken commit RED checkout:-b:new:HEAD~ other=1 commit PASS checkout:main rebase:new",
    "f=broken commit RED checkout:-b:new:HEAD~ other=1 commit PASS checkout:main merge:new:--no-edit",
    "f=broken commit RED checkout:-b:fix f=mended commit PASS checkout:main f=broken-still",
]


@pytest.mark.parametrize("day", DAYS)
def test_a_pass_counts_exactly_if_the_failure_is_gone(project, day):
    project.write("f", "fine")
    project.write("other", "0")
    project.commit()
    trees = {}
    for move in day.split():
        if move.isupper():
            trees[move] = Checkout(project.root).tree()
        elif "=" in move:
            project.write(*move.split("="))
        elif move == "commit":
            project.commit()
        elif move == "amend":
            project.git("commit", "-qa", "--amend", "--no-edit")
        else:
            project.git(*move.split(":"))
    lineage = Lineage(project.root, Checkout(project.root).tree())
    assert lineage.leads_here(trees["RED"], trees["PASS"]) == ("broken" not in project.read("f"))
