"""Properties of the record and of its index, on random runs."""

import shutil
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfci import record
from tfci.record import Invocation, RunRecord, StepRecord, Tree
from tfci.request import Inputs, MatrixSpec, StepTargets
from tfci.runs import store
from tfci.runs.record_file import read_record, record_json, verdict_in
from tfci.runs.store import HistoryStore, Limits

LABELS = ["//:a", "//:b", "//café:c"]
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=30)

texts = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]), max_size=5) | st.just(
    "caf\udce9"
)
words = st.lists(texts, max_size=2).map(tuple)
variables = st.none() | st.dictionaries(texts, texts, max_size=2)
labels = st.lists(st.sampled_from(LABELS), max_size=2).map(tuple)
targets = st.builds(StepTargets, labels, labels, st.booleans())
counts = st.integers(0, 100)
outcomes = st.builds(
    record.TestRuns,
    st.sampled_from(record.TARGET_STATUSES),
    counts,
    counts,
    st.dictionaries(texts, st.integers(1, 9), max_size=2).map(Counter),
    st.integers(0, 10**6).map(lambda millis: millis / 1000),
)
records = st.builds(
    RunRecord,
    id=st.integers(0, 5).map("{:08x}".format),
    kind=st.sampled_from(["run", "import"]),
    project=texts,
    origin=texts,
    started=texts,
    started_ns=st.integers(0, 5),
    invocation=st.builds(
        Invocation, texts, words, st.just("test"), words, words, st.none() | st.just("main")
    ),
    invocation_key=st.sampled_from("xy"),
    scope=st.sampled_from(["whole", "affected", "rest", "part", "unrelated"]),
    tree=st.builds(Tree, st.none() | st.just("c" * 40), st.dictionaries(texts, texts, max_size=2)),
    dirty=st.booleans(),
    matrix=st.none()
    | st.builds(MatrixSpec, counts, st.lists(st.tuples(words, words), max_size=2).map(tuple), words),
    inputs=st.builds(Inputs, texts, variables, variables, texts, texts),
    settings=variables,
    verdict=st.sampled_from(["running", "passed", "failed", "interrupted"]),
    steps=st.lists(
        st.builds(
            StepRecord,
            st.sampled_from(["main-1", "main-2", "other-1"]),
            texts,
            asked=targets,
            status=st.sampled_from(["skipped", "passed", "failed"]),
            failed=targets,
            is_cut_short=st.booleans(),
        ),
        max_size=3,
    ),
    tests=st.dictionaries(st.sampled_from(LABELS), outcomes),
    build_failures=st.dictionaries(st.sampled_from(LABELS), outcomes, max_size=1),
)


def answers(history):
    entries = history.entries()
    return entries, history.outcomes(LABELS, entries)


@seeded
@given(records)
def test_a_record_survives_a_round_trip(tmp_path_factory, one):
    folder = tmp_path_factory.mktemp("run")
    (folder / "tfci-record.json").write_bytes(record_json(one))
    assert (read_record(folder), verdict_in(folder)) == (one, one.verdict)


@seeded
@given(
    st.lists(st.tuples(st.sampled_from(["add", "trial", "copy in", "remove", "prune"]), records), max_size=6)
)
def test_a_rebuilt_index_equals_the_live_one_and_the_folders(tmp_path_factory, changes):
    history, other = (HistoryStore(tmp_path_factory.mktemp("history"), pytest.fail) for _ in range(2))
    for change, one in changes:
        if change == "add":
            history.add(one, one.id)
        elif change == "trial":
            history.add(replace(one, id=f"f{one.id[1:]}", kind="trial"), f"{one.id}/triage/here")
        elif change == "copy in" and not (history.runs / one.id).exists():
            other.add(one, one.id)
            shutil.copytree(other.runs / one.id, history.runs / one.id)
        elif change == "remove":
            shutil.rmtree(history.runs / one.id, ignore_errors=True)
        elif change == "prune":
            history.prune(Limits(2, 0), keep=one.id)
    live = answers(history)
    assert {entry.owner for entry in live[0]} == {path.name for path in history.runs.glob("*")}
    (history.folder / "tfci-index.sqlite").unlink(missing_ok=True)
    assert answers(history) == live
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store, "_HAS_SQLITE", False)
        assert answers(history) == live
