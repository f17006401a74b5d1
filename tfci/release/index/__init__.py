"""Publishing wheels to a package index: its simple API says what it has, and twine sends the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tfci.errors import CannotRun, CheckFailed
from tfci.events import Notifier
from tfci.release.changes import Verb
from tfci.release.index import twine_client
from tfci.release.index.repository import Repository
from tfci.release.index.simple_api import SimpleApi
from tfci.release.index.twine_client import Reply
from tfci.release.staged import ReleaseFile


@dataclass(frozen=True)
class IndexChange:
    """The Change that gives an index some wheels."""

    repository: Repository
    wheels: Sequence[ReleaseFile]
    verbs: Mapping[str, Verb]

    @property
    def destination(self) -> str:
        return self.repository.url

    def apply(self, notifier: Notifier) -> None:
        """Send the wheels one by one. Those most likely to be refused go first, before any is there."""
        pending = []
        for wheel in self.wheels:
            if self.verbs[wheel.name] is Verb.KEEP:
                notifier.info(f"{self.destination} already has {wheel.name}")
            else:
                pending.append(wheel)
        pending.sort(key=lambda one: (self.verbs[one.name] is not Verb.REPLACE, -one.path.stat().st_size))
        for done, wheel in enumerate(pending, len(self.wheels) - len(pending)):
            try:
                self._send(wheel, notifier)
            except CannotRun as error:
                hint = f"{done} of {len(self.wheels)} wheels are there. Fix the cause and run again."
                raise CannotRun(error.message, hint) from None

    def _send(self, wheel: ReleaseFile, notifier: Notifier) -> None:
        reply = twine_client.upload(
            self.repository, wheel.path, may_have_it=self.verbs[wheel.name] is not Verb.ADD
        )
        if reply is Reply.ACCEPTED:
            notifier.info(f"Uploaded {wheel.name} to {self.destination}")
            return
        verb = Verb.REPLACE if reply is Reply.OTHER_BYTES else SimpleApi(self.repository).verb_for(wheel)
        if verb is Verb.REPLACE:
            raise CheckFailed(
                f"{self.destination} has {wheel.name} with other bytes, and does not let them be replaced.",
                "Release this build under another version.",
            )
        if verb is Verb.KEEP:
            notifier.info(f"{self.destination} already has {wheel.name}")
        else:
            notifier.warn(f"{self.destination} already has {wheel.name}, but does not say with which bytes.")


def index_change(repository: Repository, wheels: Sequence[ReleaseFile], notifier: Notifier) -> IndexChange:
    """Work out the change to an index."""
    api = SimpleApi(repository)
    verbs = {wheel.name: api.verb_for(wheel) for wheel in wheels}
    if Verb.SEND in verbs.values():
        notifier.warn(f"{repository.url} does not say what it has: {api.obstacle}. Its replies will decide.")
    if others := api.other_files_of(wheels):
        notifier.warn(
            f"{repository.url} has files of this version that are not staged, and may be of another commit: "
            + ", ".join(others)
        )
    return IndexChange(repository, wheels, verbs)
