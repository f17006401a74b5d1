"""Going on from a culprit that bumps a dependency, to the dependency's own culprit, and so on."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tfci.errors import CannotRun, TfciError
from tfci.features.bisect.dependencies import entering
from tfci.features.bisect.dependencies.bumps import Bumps, ChangedPin
from tfci.features.bisect.listener import BisectListener
from tfci.features.bisect.loop import Search
from tfci.features.bisect.result import BisectResult, Bump, Culprit
from tfci.features.bisect.search.model import short
from tfci.features.bisect.spec import Into
from tfci.features.bisect.subjects.commits import Commits


class SearchTree:
    """A search, with a tree for each dependency that it goes into."""

    def __init__(self, search: Search, listener: BisectListener) -> None:
        self._search, self._listener = search, listener
        self._found: BisectResult | None = None
        self._bumps: dict[str, Bumps] = {}  # By culprit, once its pins are known.
        self._inside: dict[str, dict[str, SearchTree]] = {}  # By culprit, and then by the pin's name.
        self._into: Sequence[Into] = ()

    def grow(self, into: Sequence[Into]) -> None:
        """Run the search, and then those inside the dependencies of --into."""
        self._into = into
        self._search.run()
        self._found, subject = self._search.result(), self._search.subject
        if self._search.stopped_because or not isinstance(subject, Commits):
            return
        for culprit in self._found.culprits:
            bumps = Bumps(subject, culprit.commit.sha, [one.name for one in into], self._listener)
            self._bumps[bumps.commit] = bumps
            self._go_into(culprit, bumps)

    def stop(self, reason: str) -> None:
        """Say of the search that was running, or else of this one, why it has no verdict."""
        running = next((tree for tree in self._trees() if tree._found is None), self)
        running._search.stopped_because, running._found = reason, None

    @property
    def has_stopped(self) -> bool:
        return any(tree._search.stopped_because for tree in self._trees())

    def unknown_names(self) -> list[str]:
        """Return the names of --into that no culprit has a dependency of, if that can be told."""
        every = [bumps for tree in self._trees() for bumps in tree._bumps.values()]
        if not every or self.has_stopped:
            return []
        names = [into.name for into in self._into]
        unknown = [name for name in names if not any(one.named(name) or one.is_known(name) for one in every)]
        # They may be inside a dependency whose own culprit, and so whose pins, the search did not get to.
        reached = {result.dependency for result in self.result().searches if result.culprits}
        if not unknown or not set(names) <= {*unknown, *reached}:
            return []
        if obstacle := next((bumps.obstacle for bumps in every if bumps.obstacle), ""):
            raise CannotRun(f"Bazel does not tell the pin of {unknown[0]}. {obstacle}")
        return unknown

    def bumped_names(self) -> list[str]:
        return [pin.name for tree in self._trees() for bumps in tree._bumps.values() for pin in bumps.pins]

    def result(self) -> BisectResult:
        found = self._found or self._search.result()
        culprits = [self._with_inside(culprit) for culprit in found.culprits]
        return replace(found, culprits=culprits, notes=[*found.notes, *self._notes()])

    def _go_into(self, culprit: Culprit, bumps: Bumps) -> None:
        """Search the pins that a culprit changes and --into names, until one of them has the cause."""
        bumps.find()
        trees = self._inside[bumps.commit] = {}
        refusals: list[TfciError] = []
        for into in self._into:
            pin = bumps.named(into.name)
            if pin is None or pin.name in trees:
                continue
            try:
                search = entering.search_inside(self._search, culprit, bumps, pin, into, self._listener)
                tree = trees[pin.name] = SearchTree(search, self._listener)
                tree.grow([other for other in self._into if other != into])
            except TfciError as error:
                if pin.name in trees and trees[pin.name]._search.journal.probes:
                    raise
                # A resume keeps each name, so one that cannot be gone into must not hold up the next.
                trees.pop(pin.name, None)
                refusals.append(error)
                continue
            if tree._found and tree._found.culprit:
                return
        if refusals:
            raise refusals[-1]

    def _trees(self) -> Iterator["SearchTree"]:
        yield self
        for trees in self._inside.values():
            for tree in trees.values():
                yield from tree._trees()

    def _with_inside(self, culprit: Culprit) -> Culprit:
        bumps, trees = self._bumps.get(culprit.commit.sha), self._inside.get(culprit.commit.sha, {})
        pins = bumps.pins if bumps else []
        shown = [pin for pin in pins if pin.is_direct or pin.name in trees] or pins
        inside = [tree.result() for tree in trees.values()]
        is_explained = any(result.culprit for result in inside)
        return replace(
            culprit,
            bumps=[_bump(pin, is_open=not (is_explained or pin.name in trees)) for pin in shown],
            inside=inside,
        )

    def _notes(self) -> Iterator[str]:
        for commit, bumps in self._bumps.items():
            if bumps.obstacle:
                yield f"{short(commit)} may change a pin, but Bazel does not tell. {bumps.obstacle}"
            elif not self._inside.get(commit) and (names := [one.name for one in self._into]):
                yield f"{short(commit)} does not change the pin of {' or '.join(names)}."


def _bump(pin: ChangedPin, *, is_open: bool) -> Bump:
    if not (is_open and pin.can_be_entered):
        return Bump(pin.name, pin.old, pin.new)
    clone = "" if pin.submodule or all(pin.remotes) else "=CLONE"
    return Bump(pin.name, pin.old, pin.new, f"tfci bisect --resume --into {shlex.quote(pin.name)}{clone}")
