"""Keeping what Bazel logged of a run's actions, and saying at the run's end why they were executed.

Whatever goes wrong here only costs the explanation.
"""

import contextlib
import math
import os
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfci.bazel import arguments, execution_log
from tfci.bazel.build_events import Build, Option
from tfci.bazel.queries import is_build_file
from tfci.execution.context import RunContext
from tfci.jobs import bazel_flags, fingerprint
from tfci.plan import Command, Plan
from tfci.profiles.config import Config
from tfci.rebuilds import stored
from tfci.rebuilds.causes import TooCostly, Tracer, readable
from tfci.rebuilds.hiding import Hider, without_seals
from tfci.rebuilds.origins import origins
from tfci.rebuilds.stored import Flag, Header, Sources, StoredLog
from tfci.runs.store import HistoryStore
from tfci.util.files import digest, write_atomically
from tfci.util.log import logger
from tfci.workspace import git
from tfci.workspace.cache_folder import IMAGE_PREFIX

# A CI host that cancels a job kills it soon after, and the result must be written by then.
_SECONDS_AFTER_SIGNAL = 3
# A run may spend this share of its time on the comparison, or else leaves that to `tfci explain`.
_SHARE_OF_RUN = 0.015
_ACTIONS_A_SECOND = 8000
_ALWAYS_READ_ACTIONS = 1000
_LOGIN_OR_QUERY = re.compile(r"[^/]*@|\?.*")
_EFFECTS = {"ACTION_COMMAND_LINES", "AFFECTS_OUTPUTS", "CHANGES_INPUTS", "LOADING_AND_ANALYSIS"}
# Bazel's tags say too little of these, or too much.
_ALSO_MATTER = (
    "repo_env",
    "override_",
    "test_",
    "run_under",
    "runs_per_test",
    "workspace_status_command",
    "embed_label",
    "//",
    "@",
)
_NEVER_MATTER = (
    "remote_download_",
    "experimental_convenience_symlinks",
    "symlink_prefix",
    "target_pattern_file",
)


@contextlib.contextmanager
def _ignoring_errors() -> Iterator[None]:
    try:
        yield
    except Exception:  # Damage can show as any error, and none may change a job's result.
        logger.debug("The actions cannot be explained.", exc_info=True)


def keep(
    config: Config,
    plan: Plan,
    context: RunContext,
    command: Command,
    build: Build,
    source: Path,
    *,
    was_stopped: bool,
) -> None:
    """Store a call's execution log without its secrets, in the history and in `cache.dir`."""
    with _ignoring_errors():
        hider = Hider(plan.masker, [option.text for option in build.options])
        history = HistoryStore(config.history, lambda _: None)
        header = _header(config, plan, context, build, hider)
        earlier = readable(stored.find(history, config.cache)[:3])
        if same := next((one for one in earlier if _adds_nothing(build, header, one.header)), None):
            if config.cache:
                os.utime(config.cache.action_logs / same.path.name)  # The job still needs it.
            return
        log = execution_log.read(source, most_seconds=_SECONDS_AFTER_SIGNAL if was_stopped else math.inf)
        if not log.actions:
            return
        hider.hide_in(log)
        header.actions, header.secret_key = len(log.actions), hider.key_name
        header.executed_spawns = sum(action.executed_spawns for action in log.actions)
        header.is_whole = header.executed_spawns >= build.cache.executed
        places = plan.masker.data(origins(config, plan, command, build.options))
        by_hidden_text = dict(zip(hider.texts(places), places.values(), strict=True))
        sources = Sources(
            context.record.tree,
            by_hidden_text,
            _tools(config, command, header, earlier),
            _build_files(config),
        )
        # The clock of the runner that filled the cache may be ahead of this one's.
        ended_ns = max([time.time_ns(), *(one.ended_ns + 1 for one in earlier)])
        name, content = stored.file_name(context.record.id, ended_ns), stored.packed(header, sources, log)
        if config.cache:
            with _ignoring_errors():
                write_atomically(config.cache.action_logs / name, content)
                context.action_logs[name] = config.cache.action_logs
        write_atomically(history.make_folder(context.record.id) / name, content)
        context.action_logs[name] = history.runs / context.record.id


def explain(config: Config, context: RunContext, seconds: float) -> None:
    """Add the causes to a run's result, unless finding them would cost too much of its time."""
    calls = [StoredLog(folder / name) for name, folder in context.action_logs.items()]
    if context.result.verdict == "interrupted":
        seconds = min(seconds, _SECONDS_AFTER_SIGNAL / _SHARE_OF_RUN)
    allowed = max(_ALWAYS_READ_ACTIONS, seconds * _SHARE_OF_RUN * _ACTIONS_A_SECOND)
    with _ignoring_errors(), contextlib.suppress(TooCostly):
        if not any(call.header.executed_spawns for call in calls):
            return
        logs = stored.find(HistoryStore(config.history, lambda _: None), config.cache)
        tracer = Tracer(logs, context.root, most_actions=allowed)
        context.result.rebuild = tracer.explain(calls, context.result.cache.executed)


def _header(config: Config, plan: Plan, context: RunContext, build: Build, hider: Hider) -> Header:
    values = {option.name: option.value for option in build.options}
    disk, remote = values.get("disk_cache", ""), values.get("remote_cache") or values.get("remote_executor")
    is_kept = bool(config.cache and Path(disk).is_relative_to(config.cache.disk))
    caches = ["cache.dir" if is_kept else f"the disk cache {disk}"] if disk else []
    caches += [f"remote cache {_LOGIN_OR_QUERY.sub('', remote)}"] if remote else []
    part, image = Path(disk).name, context.result.image
    mattering = [option for option in build.options if _matters(option)]
    return Header(
        project=context.record.project,
        root=plan.masker.text(str(config.checkout.root)),
        tree=context.record.tree.id,
        bazel_version=build.bazel_version,
        image=image.identity if image else "",
        image_name=plan.masker.text(image.name) if image else "",
        tools=part if is_kept and part.startswith(IMAGE_PREFIX) else "",
        output_base=digest(os.fsencode(build.output_base + (image.identity if image else ""))),
        caches=[without_seals(text) for text in hider.texts(caches)],
        uploads=values.get("remote_upload_local_results") != "0",
        flags=[Flag(one.name, *hider.texts([one.value, one.text])) for one in mattering],
        inherited=dict(plan.inherited),
        is_cold=context.is_cold(build),
        first_seen=build.first_seen,
    )


def _matters(option: Option) -> bool:
    """Return whether a flag can change an action."""
    flag = arguments.Argument("flag", (f"--{option.name}={option.value}",))
    if fingerprint.is_neutral(flag) or option.name.startswith(_NEVER_MATTER):
        return False
    return option.name.startswith(_ALSO_MATTER) or not _EFFECTS.isdisjoint(option.effects)


def _adds_nothing(build: Build, now: Header, before: Header) -> bool:
    """Return whether a call only had cache hits, and an earlier log already tells what the cache holds."""

    def facts(header: Header) -> tuple[object, ...]:
        return header.bazel_version, header.image, header.tools, header.flag_values, header.inherited

    has_all = before.is_whole and (before.is_cold or before.first_seen >= before.actions)
    if build.cache.executed or not (build.succeeded and has_all):
        return False
    # Others fill a remote cache, and a warm server's next build goes on from this one's code.
    was_empty = now.is_cold or now.first_seen >= build.cache.disk_hits
    may_have_other_code = was_empty and not build.cache.remote_hits
    return facts(now) == facts(before) and (may_have_other_code or "" != now.tree == before.tree)


def _build_files(config: Config) -> dict[str, str]:
    """Return the hash of each committed build file, if the log goes to other machines."""
    if not (config.cache and config.checkout.commit):
        return {}
    listing = git.check_output(
        config.checkout.root, "ls-files", "-sz", "*BUILD*", "*WORKSPACE*", "*.bzl", "*.bazel"
    )
    entries = (line.partition("\t") for line in listing.split("\0") if line)
    return {name: facts.split()[1][:8] for facts, _, name in entries if is_build_file(name)}


def _tools(config: Config, command: Command, header: Header, earlier: Sequence[StoredLog]) -> dict[str, str]:
    """Return the host's tools by name, if `cache.dir` goes by them. Looking takes a while."""
    if not header.tools:
        return {}
    if earlier and earlier[0].header.tools == header.tools:
        return earlier[0].sources.tools
    return bazel_flags.present_tools(config, command.where, command.argv, command.env)
