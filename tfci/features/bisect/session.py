"""Starting or resuming a bisection, and ending it with a report."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from tfci.errors import Interrupted, TfciError, UsageError
from tfci.execution import locks
from tfci.execution.output_guard import sweep_without_run
from tfci.execution.results import new_id
from tfci.features.bisect import resolving
from tfci.features.bisect.dependencies.tree import SearchTree
from tfci.features.bisect.journal import Journal
from tfci.features.bisect.listener import BisectListener
from tfci.features.bisect.loop import Search
from tfci.features.bisect.probing import remove_old_output
from tfci.features.bisect.resolving import BisectArguments
from tfci.features.bisect.result import BisectResult
from tfci.features.bisect.snapshot import Snapshot
from tfci.features.bisect.spec import BisectSpec, SearchOptions
from tfci.features.bisect.subjects.base import Subject
from tfci.features.bisect.subjects.commits import Commits
from tfci.features.bisect.subjects.packages import Versions
from tfci.profiles.compose import compose
from tfci.profiles.config import Config, ProfileSelection
from tfci.profiles.overrides import PREFIX
from tfci.runs.record_file import RUN_ID
from tfci.system import signals
from tfci.util.files import make_git_ignored_folder, remove_tree
from tfci.workspace.checkout import Checkout

_JOURNAL = "journal.jsonl"


@contextmanager
def start(
    checkout: Checkout, given: BisectArguments, selection: ProfileSelection, listener: BisectListener
) -> Iterator["Bisection"]:
    """Start a new bisection, and hold its lock. An unfinished one is moved aside."""
    with locks.bisect_lock(checkout):
        resolved = resolving.resolve(checkout, given, selection, listener)
        folder = _state_folder(checkout)
        if _is_worth_keeping(folder / _JOURNAL):
            kept = folder.with_name("bisect-previous")
            remove_tree(kept)
            folder.rename(kept)
            Snapshot(kept).discard_if_private(resolved.config.new_masker())
            listener.warn(
                f"An unfinished bisection was moved to {kept}. Move it back to {folder.name} to resume it."
            )
        remove_tree(folder)
        remove_old_output(resolved.config)
        Snapshot(folder).take(resolved.config, resolved.spec)
        journal = Journal.create(folder / _JOURNAL, resolved.masked, is_masked=resolved.holds_secrets)
        yield Bisection(
            _subject(checkout, resolved.spec, selection, journal), resolved.spec, journal, listener
        )


@contextmanager
def resume(
    checkout: Checkout, given: BisectArguments | None, selection: ProfileSelection, listener: BisectListener
) -> Iterator["Bisection"]:
    """Open the last bisection, and hold its lock. `given` is its command line, if that was repeated."""
    with locks.bisect_lock(checkout):
        journal = Journal.open(_state_folder(checkout) / _JOURNAL)
        repeated = resolving.resolve(checkout, given, selection, listener) if given else None
        if given is None:
            resolving.check_variables(checkout, journal.spec, selection.environ)
        resumed = resolving.resume(journal.spec, is_masked=journal.is_masked, repeated=repeated)
        snapshot = Snapshot(journal.path.parent)
        if not snapshot.is_taken:
            listener.info(
                "The copies of your files went with the search, so the probes get them as they are now."
            )
            snapshot.discard()
            snapshot.take(compose(checkout, _selection_of(resumed, selection)), resumed)
        elif changed := snapshot.changed_overlay(checkout.root):
            listener.warn(
                f"The probes still get {changed[0]} as it was at the start. For the new one, start again."
            )
        yield Bisection(_subject(checkout, resumed, selection, journal), resumed, journal, listener)


class Bisection:
    """A search, and those inside the dependencies that its culprits bump."""

    def __init__(
        self, subject: Subject, spec: BisectSpec, journal: Journal, listener: BisectListener
    ) -> None:
        self._subject, self._spec, self._journal, self._listener = subject, spec, journal, listener
        self._search = Search(subject, spec, journal, listener)

    @property
    def config(self) -> Config:
        """The configuration in the user's own checkout."""
        return self._subject.config

    @property
    def options(self) -> SearchOptions:
        return self._journal.options

    def run(self, options: SearchOptions) -> BisectResult:
        """Search until there is a verdict. However this ends, the listener gets a result."""
        if options.into and self._spec.package:
            raise UsageError("--into does not go with --package.")
        self._listener.search_opened(self.config, self._id(), self._spec)
        self._journal.use_options(options)
        tree = SearchTree(self._search, self._listener)
        try:
            for folder in (self.config.output, self._subject.output):
                make_git_ignored_folder(folder)
            self.config.checkout.claim_cache_dir()
            tree.grow(options.into)
            self._check_names(tree)
        except (TfciError, Interrupted):
            with signals.shielded():
                tree.stop("It was cut short. `tfci bisect --resume` goes on from here.")
                self._finish(tree)
            raise
        return self._finish(tree)

    def _id(self) -> str:
        """Return the search's ID in the history, which is kept beside the journal."""
        file = self._journal.path.with_name("id")
        if not (file.exists() and RUN_ID.fullmatch(file.read_text(encoding="utf-8", errors="replace"))):
            file.write_text(new_id(), encoding="utf-8")
        return file.read_text(encoding="utf-8")

    def _check_names(self, tree: SearchTree) -> None:
        """Refuse each name of --into that no culprit has a dependency of, and forget it for a resume."""
        unknown = tree.unknown_names()
        if not unknown:
            return
        kept = tuple(into for into in self.options.into if into.name not in unknown)
        self._journal.use_options(replace(self.options, into=kept))
        names = tree.bumped_names()
        raise UsageError(
            f"--into {unknown[0]}: the culprit has no dependency of that name.",
            f"It changes the pin of: {', '.join(names)}" if names else "It changes no pin.",
        )

    def _finish(self, tree: SearchTree) -> BisectResult:
        subject, masker = self._subject, self._search.prober.masker
        result = masker.data(tree.result())
        if not tree.has_stopped:
            self._journal.add_verdict(result.verdict)
        self._listener.search_finished(result, subject.output)
        subject.finish(has_verdict=not tree.has_stopped)
        sweep_without_run(subject.config, self._listener)
        if not tree.has_stopped:
            Snapshot(self._journal.path.parent).discard_if_private(masker)
        return result


def _selection_of(spec: BisectSpec, given: ProfileSelection) -> ProfileSelection:
    # The overrides are in the spec, so that a resume in another terminal has the same ones.
    environ = {name: value for name, value in given.environ.items() if not name.startswith(PREFIX)}
    return ProfileSelection(spec.profiles, spec.overrides, environ, use_replacements=True)


def _subject(checkout: Checkout, spec: BisectSpec, selection: ProfileSelection, journal: Journal) -> Subject:
    snapshot, selection = Snapshot(_state_folder(checkout)), _selection_of(spec, selection)
    if spec.package:
        return Versions(checkout, spec, spec.package, snapshot, selection)
    return Commits(checkout, spec, snapshot, selection, journal)


def _state_folder(checkout: Checkout) -> Path:
    return checkout.state_dir / "bisect"


def _is_worth_keeping(path: Path) -> bool:
    """Return whether a journal is unfinished and got past the ends, or cannot be read."""
    try:
        journal = Journal.open(path)
    except UsageError:
        return path.exists()
    return len(journal.probes) > 2 and not journal.finished
