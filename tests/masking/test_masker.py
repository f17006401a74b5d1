import math
import os
import random
import sys
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfci import masking
from tfci.events import Events, Listener
from tfci.jobs.planning import _secrets_in
from tfci.masking import MaskedStream, Masker, search
from tfci.plan import Command

SECRETS = st.lists(st.text("abé", min_size=4, max_size=7), min_size=1, max_size=3)
SEQUENCES = st.sampled_from(
    ["\x1b[31m", "\x1b[m\x0f", "\x1b[m\x1b[K", "\x1b(B", "\x1b]8;;x\x1b\\", "\x1b]0;x\x07"]
)


def streamed(masker, whole, cuts):
    stream = MaskedStream(masker)
    chunks = (whole[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True))
    return b"".join(map(stream.feed, chunks)) + stream.finish()


@settings(max_examples=500, derandomize=True, deadline=None)
@given(SECRETS, st.data())
def test_masking_is_the_same_for_any_chunking_and_any_colouring(secrets, data):
    pieces = data.draw(st.lists(st.sampled_from(secrets) | st.text("abé\n", max_size=5), max_size=8))
    letters, masker = list("".join(pieces)), Masker(secrets)
    for sequence in data.draw(st.lists(SEQUENCES, max_size=4)):
        letters.insert(data.draw(st.integers(0, len(letters))), sequence)
    whole = "".join(letters).encode()
    masked = streamed(masker, whole, sorted(data.draw(st.lists(st.integers(0, len(whole)))))).decode()
    assert masked == masker.text(whole.decode())
    assert masking.without_escapes(masked) == masker.text("".join(pieces))
    assert not any(secret in masking.without_escapes(masked) for secret in secrets)


def test_hundreds_of_secrets_in_a_long_output():
    """This much goes through the filter. Some secrets are long and end alike, and some are not text."""
    secrets = [f"{n}.*[é\udcff{'x' * (n % 100)}!" for n in range(1000, 1300)]
    filler = b"an ordinary line, with 1000.* in it\n" * 100
    whole = b"".join(filler + os.fsencode(secret) for secret in secrets)
    masked = streamed(Masker(secrets), whole, range(4001, len(whole), 4001))
    assert masked == (filler + b"***") * len(secrets)
    assert "numpy" in sys.modules


def test_a_short_run_does_not_load_numpy(project):
    project.job("job", "echo $A_TOKEN")
    done = project.tfci("run", "job", env={"A_TOKEN": "hunter2", "PYTHONPROFILEIMPORTTIME": "1"})
    assert "tfci.masking.search" in done.err
    assert "numpy" not in done.err


def naively_masked(secrets, data):
    """Try each secret at each position. Occurrences that overlap share a mask."""
    masked, covered = bytearray(), 0
    for at in range(len(data)):
        ends = [at + len(secret) for secret in secrets if data.startswith(secret, at)]
        if at >= covered:
            masked += b"***" if ends else data[at : at + 1]
        covered = max([covered, *ends])
    return bytes(masked)


@pytest.mark.parametrize("is_filtered", [False, True])
@pytest.mark.parametrize("letters", ["ab", "abc", "abcdefghijklmnopqrstuvwxyz0123456789"])
def test_the_search_masks_what_a_naive_one_does(monkeypatch, letters, is_filtered):
    monkeypatch.setattr(search, "_FILTER_CALL_COST", -math.inf if is_filtered else math.inf)
    chance = random.Random(letters)

    def word(shortest, longest):
        """Half of them repeat themselves."""
        length = chance.randint(shortest, longest)
        unit = "".join(chance.choices(letters, k=chance.choice([length, chance.randint(1, 5)])))
        return (unit * length)[:length]

    for _ in range(300):
        secrets = [word(4, chance.choice([8, 40])) for _ in range(chance.randint(1, 6))]
        pieces = []
        for secret in chance.choices(secrets, k=chance.randint(0, 8)):
            cut = chance.randint(1, len(secret))
            repeats = secret[:cut] * chance.randint(1, 12)
            pieces.append(chance.choice([secret, secret[cut:], repeats, repeats + secret, word(0, 9)]))
        masker, whole = Masker(secrets), "".join(pieces).encode() + b"\n"
        expected = naively_masked([secret.encode() for secret in secrets], whole)
        cuts = sorted(chance.choices(range(len(whole) + 1), k=chance.randint(0, 6)))
        assert streamed(masker, whole, cuts) == expected
        assert masker.part(whole.decode(), 0, len(whole)).encode() == expected


@pytest.mark.parametrize(
    ("secrets", "unit", "is_masked"),
    [
        (["a" * 2000 + "b", "a" * 1000 + "b" + "a" * 1000], b"a", False),
        (["a" * length for length in (4, 5, 60, 2000)], b"a", True),
        (["ab" * 1000, "ba" * 1000, "aba" + "ba" * 9], b"ab", True),
    ],
    ids=["a prefix", "one letter", "two letters"],
)
def test_a_long_run_of_a_secret_or_its_prefix_is_quick(secrets, unit, is_masked):
    whole, started = unit * 10_000_000 + b"\n", time.process_time()
    masked = streamed(Masker(secrets), whole, range(1 << 16, len(whole), 1 << 16))
    assert time.process_time() - started < 5  # A step for each occurrence would take a minute.
    assert masked == (b"***\n" if is_masked else whole)


@pytest.mark.parametrize(("length", "shown"), [(7, b"abcdefg"), (8, b"***"), (19, b"***"), (20, b"***")])
def test_output_that_ends_inside_a_secret(length, shown):
    secret = "abcdefghij0123456789"
    assert streamed(Masker([secret]), f"{secret} {secret[:length]}".encode(), [25]) == b"*** " + shown


def test_an_announced_secret_is_masked_wherever_the_output_is_cut():
    line = b"\x1b[32mINFO: \x1b[0m  'build' options: -k --remote_header=x-api-key=hunter2 --jobs=4\nhunter2\n"
    for cut in range(len(line)):
        chunks, listener = [], Listener()
        listener.output = chunks.append
        events = Events([listener], Masker())
        events.output(line[:cut])
        events.output(line[cut:])
        events.flush()
        assert b"".join(chunks) == line.replace(b"hunter2", b"***")


def test_a_commands_own_variables_are_searched_by_name_and_by_value(project):
    env = {
        "A_TOKEN": "by-name",
        "INDEX": "https://me:by-value@example.test",
        "LATER_TOKEN": "{{X}}",
        "B": "plain",
    }
    masker = Masker(
        _secrets_in(project.compose(), masking.Finder(), [Command("step", ("true",), "host", env)])
    )
    assert masker.text("by-name by-value {{X}} plain") == "*** *** {{X}} plain"


def test_a_secret_capture_that_fails_still_shows_its_errors_masked(project):
    project.write("value", "hunter2")
    project.job("job", '{ run = "cat value; cat value >&2; exit 4", capture = "X", secret = true }')
    out = project.tfci("run", "job", code=4).out
    assert "\n***\n" in out
    assert "hunter2" not in out


def test_output_that_cannot_begin_a_secret_is_not_held_back():
    assert MaskedStream(Masker(["hunter2"])).feed(b"prompt: ") == b"prompt: "


@pytest.mark.parametrize(
    "name", ["GITHUB_TOKEN", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD", "api_key", "DB_PASS"]
)
def test_names_of_secrets(name):
    assert masking.is_secret_name(name)


@pytest.mark.parametrize(
    "name", ["KOKORO_KEYSTORE_DIR", "SSH_AUTH_SOCK", "TFCI_DOCKER_PASS_ENV", "GIT_AUTHOR_NAME", "PATH"]
)
def test_other_names(name):
    assert not masking.is_secret_name(name)


@pytest.mark.parametrize(
    "words",
    [
        ["--remote_header=x-api-key=hunter2"],
        ["--bes_header", "Authorization=Bearer hunter2"],
        ["--password", "hunter2"],
        ["--remote_cache=https://me:hunter2@example.com"],
        ["-e", "MY_TOKEN=hunter2"],
        ["--test_env=API_KEY=hunter2"],
    ],
)
def test_credential_flags(words):
    assert "hunter2" in list(masking.Finder().in_arguments(words))


def test_a_secret_split_across_chunks_is_in_no_output_or_file(project):
    secret = "s3cr<et&'quoted'"
    project.job("job", 'printf %.5s "$MY_TOKEN"; sleep 0.3; echo "$${MY_TOKEN#?????}"; exit 1')
    files = {
        name: str(project.root / "build_output" / name) for name in ("GITHUB_STEP_SUMMARY", "GITHUB_OUTPUT")
    }
    done = project.tfci(
        "run",
        "job",
        "--set",
        f"export.COPY={secret}",
        env={"MY_TOKEN": secret, "GITHUB_ACTIONS": "true", **files},
        code=1,
    )
    assert "\n***\n" in done.out
    left = [
        path.read_text(errors="replace")
        for folder in (project.root / "build_output", project.home)
        for path in folder.rglob("*")
        if path.is_file()
    ]
    assert not any(part in "".join([done.text, *left]) for part in ("s3cr", "quoted"))


def test_a_secret_that_is_one_of_our_own_words_breaks_nothing(project):
    project.job("job", "true")
    project.tfci(
        "run", "job", env={"A_PASSWORD": "passed", "B_PASSWORD": project.git("rev-parse", "--short", "HEAD")}
    )
    assert (project.result["verdict"], project.result["commit"]) == (
        "passed",
        project.git("rev-parse", "HEAD"),
    )
