import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfci import masking
from tfci.masking import MaskedStream, Masker


@settings(max_examples=500, derandomize=True, deadline=None)
@given(st.lists(st.text("abé", min_size=4, max_size=7), min_size=1, max_size=3), st.data())
def test_masking_is_the_same_for_any_chunking(secrets, data):
    pieces = data.draw(st.lists(st.sampled_from(secrets) | st.text("abé\n", max_size=5), max_size=8))
    whole, masker = "".join(pieces).encode(), Masker(secrets)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(whole)))))
    stream = MaskedStream(masker)
    masked = (
        b"".join(stream.feed(whole[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True))
        + stream.finish()
    )
    assert masked.decode() == masker.text(whole.decode())
    assert not any(secret.encode() in masked for secret in secrets)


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


def test_credentials_in_rc_files_and_steps_and_split_by_a_colour(project):
    project.write(
        ".bazelrc", "build --remote_header=x-api-key=from-rc-file --google_default_credentials //x\n"
    )
    coloured = 'printf "%s\\033[31m%s\\n" from-the -variable'
    project.job(
        "job",
        '{ run = ["echo", "--password=from-words"] }',
        f"cat .bazelrc; true --token from-text; {coloured}; false",
    )
    out = project.tfci("run", "job", env={"MYSQL_PWD": "from-the-variable"}, code=1).out
    assert "x-api-key=*** --google_default_credentials //x" in out
    left = out + "".join(
        project.read(f"build_output/{name}") for name in ("index.html", "junit.xml", "result.json")
    )
    assert not any(secret in left for secret in ("from-rc", "from-words", "from-text", "from-the-variable"))
