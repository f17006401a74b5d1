"""Giving each part of a merge its place, and naming those that are missing or that do not belong."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations as pairs_of

from tfci.errors import UsageError
from tfci.features.matrix import strategy
from tfci.features.matrix.cells import Combination
from tfci.features.matrix.parts import Part, Problem, ProblemKind
from tfci.jobs import portable
from tfci.record import Invocation
from tfci.request import Shard
from tfci.runs import output_folder
from tfci.util.units import format_names

MOST_CELLS = 1000
MOST_ATTEMPTS = 100  # Of one part.
_NO_PROFILES = "default"
_Profiles = tuple[str, ...]


@dataclass
class Place:
    """One shard of a cell, and the runs that were given for it."""

    index: int
    latest: Part | None = None
    replaced: list[Part] = field(default_factory=list)
    problem: ProblemKind | None = None


@dataclass
class CellParts:
    """The parts of one combination of profiles. With no part, it has no places either."""

    combination: Combination
    profiles: _Profiles
    parts: list[Part] = field(default_factory=list)
    places: list[Place] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    is_alone: bool = True  # The merge has no other cell.

    @property
    def name(self) -> str:
        """A name that is safe for a folder."""
        return (
            output_folder.portable_name(output_folder.cell_name(self.combination).strip(".")) or _NO_PROFILES
        )

    @property
    def chosen(self) -> list[Part]:
        """The parts whose outcomes count."""
        return [place.latest for place in self.places if place.latest and not place.problem]

    def note(self, kind: ProblemKind, shard: Shard | None, reason: str = "", where: str = "") -> None:
        """Add a problem with a shard, or with the cell's one run."""
        if self.is_alone:
            subject = f"Shard {shard}" if shard else "The run"
        else:
            subject = f"Shard {shard} of {self.name}" if shard else f"The cell {self.name}"
        verb = "was" if kind in ("cancelled", "refused") else "is"
        message = f"{subject}{where} {verb} {kind}. {reason}".strip()
        self.problems.append(Problem(kind, message, self.name, shard.index if shard else None))
        shard = shard or Shard(1, 1)
        if shard.count == len(self.places):
            place = self.places[shard.index - 1]
            place.problem = place.problem or kind

    def note_fault(self, part: Part) -> None:
        if part.fault:
            kind, reason = part.fault
            self.note(kind, part.record.shard, reason, f", in {part.name},")


@dataclass
class Arrangement:
    """The cells of a merge, and the problems that belong to none."""

    cells: list[CellParts]
    strays: list[Problem]
    is_list_assumed: bool = False  # Nothing says that there are no further cells.

    @property
    def problems(self) -> list[Problem]:
        return [*(problem for cell in self.cells for problem in cell.problems), *self.strays]


def arrange(parts: Sequence[Part], expected: Sequence[Combination]) -> Arrangement:
    """Sort parts into cells and places."""
    newest_first = sorted(parts, key=lambda part: (-part.record.started_ns, part.record.id))
    _mark_strangers(newest_first)
    arrangement = _in_cells(newest_first, expected)
    for cell in arrangement.cells:
        cell.is_alone = len(arrangement.cells) == 1
        _fill_places(cell)
    chosen = [part for cell in arrangement.cells for part in cell.chosen]
    arrangement.strays += dict.fromkeys(problem for part in chosen for problem in part.inherited)
    return arrangement


def _odd_ones(parts: Sequence[Part], value_of: Callable[[Part], Hashable]) -> Iterator[tuple[Part, Part]]:
    """Yield each part whose value is not the commonest, with one whose is. None agrees with any value."""
    known = [(part, value) for part in parts if (value := value_of(part)) is not None]
    for usual, _ in Counter(value for _, value in known).most_common(1):
        sample = next(part for part, value in known if value == usual)
        yield from ((part, sample) for part, value in known if value != usual)


def _mark_odd_ones(parts: Sequence[Part], what: str, value_of: Callable[[Part], Hashable]) -> None:
    """Mark the parts whose value is not the commonest. Of a set of named values, name those that differ."""
    for part, sample in _odd_ones([part for part in parts if part.belongs], value_of):
        own, usual, detail = value_of(part), value_of(sample), ""
        if isinstance(own, frozenset) and isinstance(usual, frozenset):
            detail = f": {format_names(sorted({name for name, _ in own ^ usual}))}"
        part.fault = "stale", f"It had {what} than {sample.name}{detail}."


def _mark_strangers(parts: Sequence[Part]) -> None:
    """Mark the parts that are of other code or of another job than the rest."""
    _mark_odd_ones(parts, "another project", lambda part: part.record.project)
    commits = Counter(part.record.tree.commit for part in parts if part.belongs)
    wanted = max(commits, key=commits.__getitem__, default=None)
    for part in parts:
        if part.belongs and (own := part.record.tree.commit) != wanted:
            part.fault = "stale", f"It is of the commit {own!s:.12}, not {wanted!s:.12}."
    # Runs in turn in one checkout find what the earlier ones wrote.
    written = {name for part in parts for name in part.record.by_products}
    # An untracked file is known by its time, which says nothing between runners.
    is_one_checkout = len({part.record.origin for part in parts}) == 1
    has_times = is_one_checkout and not any(part.record.is_ci for part in parts)

    def changes(part: Part) -> Hashable:
        tree = part.record.tree
        untracked = {name: stamp if has_times else "" for name, stamp in tree.untracked.items()}
        return frozenset([*tree.edited.items(), *(one for one in untracked.items() if one[0] not in written)])

    _mark_odd_ones(parts, "other uncommitted changes", changes)
    _mark_odd_ones(parts, "another job", lambda part: part.record.invocation.job)
    _mark_odd_ones(parts, "other arguments or overrides", lambda part: _words(part.record.invocation))


def _words(invocation: Invocation) -> tuple[str, bool]:
    """Return what the cells of a matrix share. Only the nightlies among them are given a date."""
    overrides = tuple(flag for flag in invocation.overrides if not flag.startswith("version.date="))
    key = portable.job_key_of(replace(invocation, profiles=(), overrides=overrides))
    return key, invocation.affected_base is None


def _in_cells(parts: Sequence[Part], expected: Sequence[Combination]) -> Arrangement:
    by_profiles: dict[_Profiles, list[Part]] = {}
    for part in parts:
        by_profiles.setdefault(part.record.invocation.profiles, []).append(part)
    recorded = dict(cell for part in parts if part.matrix for cell in part.matrix.cells if cell[0])
    expected = expected or ([] if recorded else _listed(parts))
    _check_size(len(expected))
    if expected:
        cells = _expected_cells(expected, recorded, list(by_profiles))
    elif recorded:
        cells = [CellParts(*cell) for cell in recorded.items()]
        # A job of a parallel matrix may have run a matrix of its own, or merged some of the cells.
        lists = dict.fromkeys(recorded.values())
        cells += (one for one in _expected_cells(_listed(parts), {}, [*lists]) if one.profiles not in lists)
    else:
        cells = _named_cells(by_profiles)
    _check_size(len(cells))
    if twins := [name for name, count in Counter(cell.name.lower() for cell in cells).items() if count > 1]:
        raise UsageError(
            f"Two cells would share the output folder {twins[0]}.", "Rename one of the profiles."
        )
    for cell in cells:
        cell.parts = by_profiles.pop(cell.profiles, [])
    strays = [
        Problem("stale", f"{part.name} is stale. Its profiles, '{','.join(profiles)}', are those of no cell.")
        for profiles, others in by_profiles.items()
        for part in others
    ]
    # One whole run needs no merge, so it may be all that is left of a matrix.
    may_be_cells = len(cells) > 1 or any(
        part.record.invocation.profiles and not part.record.shard for part in parts
    )
    return Arrangement(cells, strays, is_list_assumed=may_be_cells and not (expected or recorded))


def _check_size(cells: int) -> None:
    if cells > MOST_CELLS:
        raise UsageError(f"The matrix has {cells:,} cells, and a merge takes at most {MOST_CELLS:,}.")


def _listed(parts: Sequence[Part]) -> list[Combination]:
    """Return the cells of each parallel matrix that one of the parts was a job of."""
    cells: dict[Combination, None] = {}
    for text in dict.fromkeys(part.record.axes for part in parts if part.record.axes):
        cells |= dict.fromkeys(strategy.combinations_in(text))
        _check_size(len(cells))
    return list(cells)


def _expected_cells(
    expected: Sequence[Combination], recorded: dict[Combination, _Profiles], given: Sequence[_Profiles]
) -> list[CellParts]:
    """Return a cell for each combination, with the profile list that holds it."""
    lists: dict[Combination, _Profiles] = {}
    for profiles in given:
        held = [combination for combination in expected if set(combination) <= set(profiles)]
        if held:  # A matrix adds its combination to the end of the selected list.
            lists.setdefault(max(held, key=lambda one: sorted(map(profiles.index, one))), profiles)
    # A cell with no part may be run by `matrix --failed`, which needs its whole list.
    shared = next(([name for name in names if name not in one] for one, names in lists.items()), [])
    lists = {one: recorded.get(one, tuple(dict.fromkeys([*shared, *one]))) for one in expected} | lists
    return [CellParts(*cell) for cell in lists.items()]


def _named_cells(by_profiles: dict[_Profiles, list[Part]]) -> list[CellParts]:
    """Return a cell for each profile list. Raise unless each had arguments of its own."""
    arguments = {profiles: {part.argument for part in parts} for profiles, parts in by_profiles.items()}
    if sum(map(len, arguments.values())) > len(set().union(*arguments.values())):
        names = format_names([",".join(profiles) or _NO_PROFILES for profiles in sorted(by_profiles)], 6)
        raise UsageError(
            f"One argument holds several cells of a matrix, so a missing one would go unnoticed: {names}.",
            "Say which cells there must be, with the --axis and --exclude of `tfci matrix`.",
        )
    shared = set.intersection(*map(set, by_profiles)) if len(by_profiles) > 1 else set()
    return [
        CellParts(
            tuple(name for name in profiles if name not in shared) or profiles or (_NO_PROFILES,), profiles
        )
        for profiles in sorted(by_profiles, key=lambda profiles: min(arguments[profiles]))
    ]


def _fill_places(cell: CellParts) -> None:
    """Choose the run for each shard of a cell, and note what is wrong."""
    if not cell.parts:
        cell.problems.append(Problem("missing", f"The cell {cell.name} is missing.", cell.name))
        return
    _mark_odd_ones(cell.parts, "another number of shards", lambda part: part.shard.count)
    sample = next((part for part in cell.parts if part.belongs), cell.parts[0])
    count = sample.shard.count
    cell.places = [Place(index) for index in range(1, count + 1)]
    attempts: dict[int, list[Part]] = {place.index: [] for place in cell.places}
    for part in cell.parts:
        if part.belongs:
            attempts[part.shard.index].append(part)
        else:
            cell.note_fault(part)
    for place in cell.places:
        runs, shard = attempts[place.index], Shard(place.index, count) if sample.record.shard else None
        if reason := _doubling(runs):
            cell.note("doubled", shard, reason)
        elif runs:
            place.latest = _latest(runs)
            place.replaced = [part for part in runs if part is not place.latest]
            cell.note_fault(place.latest)
            if reason := next(filter(None, (_why_no_retry(one, place.latest) for one in place.replaced)), ""):
                cell.note("doubled", shard, reason)
        elif not place.problem:
            cell.note("missing", shard)
    for what, value_of in _shared_by_shards(cell.chosen):
        newest_first = sorted(cell.chosen, key=lambda part: -part.record.started_ns)
        _mark_odd_ones(newest_first, what, value_of)
        for part in newest_first:
            cell.note_fault(part)


def _doubling(attempts: Sequence[Part]) -> str:
    """Say why some runs of one part are not one attempt after another, or return an empty string."""
    if len(attempts) > MOST_ATTEMPTS:
        return f"It has over {MOST_ATTEMPTS} runs."
    for one, other in pairs_of(attempts, 2):
        both, numbers = f"{other.name} and {one.name}", (one.record.attempt, other.record.attempt)
        if one.record.id == other.record.id:
            return f"{both} hold the same run."
        if all(numbers):
            if numbers[0] == numbers[1]:
                return f"{both} are both of attempt {numbers[0]}."
        elif max(one.record.started_ns, other.record.started_ns) <= min(one.ended_ns, other.ended_ns):
            return f"{both} ran at the same time."
    return ""


def _why_no_retry(earlier: Part, later: Part) -> str:
    """Say why a run does not make up for an earlier one that failed, or return an empty string."""
    if earlier.record.verdict != "failed" or earlier.is_cleared:
        return ""
    if earlier.record.attempt and later.record.attempt:  # The host says that it is the same job.
        return ""
    for what, value_of in _inputs_of_parts():
        values = {value_of(earlier), value_of(later)}
        if len(values) > 1 and None not in values:
            return f"{earlier.name} failed, and {later.name} had {what}, so it is no retry of that."
    return ""


def _latest(attempts: Sequence[Part]) -> Part:
    """Return the last attempt. The host's numbers come first, since two machines' clocks may differ."""
    highest = max(part.record.attempt for part in attempts)
    last = (part for part in attempts if part.record.attempt in (0, highest))
    return max(last, key=lambda part: part.record.started_ns)


def _inputs_of_parts() -> Iterator[tuple[str, Callable[[Part], Hashable]]]:
    """Yield each input of a part, as what it is called where it differs and as a way to get it, if known."""

    def variables(part: Part) -> Hashable:
        known = part.record.inputs.variables
        return None if known is None else frozenset(known.items())

    yield "other arguments or overrides", lambda part: portable.job_key_of(part.record.invocation)
    yield "other steps", lambda part: part.record.definition
    yield "other settings or flags", lambda part: part.record.inputs.fingerprint
    yield "other variables or outside folders", variables
    yield "another image", lambda part: part.record.inputs.image or None
    yield "another version of Bazel", lambda part: part.record.inputs.bazel_version or None


def _shared_by_shards(parts: Iterable[Part]) -> Iterator[tuple[str, Callable[[Part], Hashable]]]:
    """Yield what all shards of a cell must have alike, as far as each knows it."""

    def split_of(step_id: str) -> Callable[[Part], Hashable]:
        return lambda part: next((one.split for one in part.record.steps if one.id == step_id), "") or None

    yield from _inputs_of_parts()
    yield "another base", lambda part: part.narrowed_base
    for step_id in dict.fromkeys(step.id for part in parts for step in part.record.steps if step.split):
        yield "another split", split_of(step_id)
