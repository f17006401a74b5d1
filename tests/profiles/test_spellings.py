"""Overrides that are written as in a file, and files that were pasted from a page."""

import pytest

from tfci.errors import ConfigErrors


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('["a", "b"]', ("a", "b")),
        (" [ 'a b',\n 'c', ] # why", ("a b", "c")),
        ("[]", ()),
        ('""', ()),
        ('"a"', ("a",)),
        ("'a b' c", ("a b", "c")),
        (r'"C:\temp"', (r"C:\temp",)),
        ('["[ab]", "${commit}"]', ("[ab]", "${commit}")),
        ("[ab]*.whl", ("[ab]*.whl",)),
        ("[ab]*.whl *.[ch]", ("[ab]*.whl", "*.[ch]")),
    ],
)
def test_words_in_an_override(project, text, words):
    project.write("tfci.toml", 'upload.expect = ["first"]\nvars.names = []')
    assert project.compose("", f"upload.expect={text}").settings.upload.expect == words
    assert project.compose("", f"upload.expect += {text}").settings.upload.expect == ("first", *words)
    assert project.compose(TFCI_ARTIFACT_FINAL_EXPECT=text).settings.upload.expect == words
    assert project.compose("", f"vars.names={text}").settings.vars["names"] == words


@pytest.mark.parametrize(
    ("flag", "variable", "value"),
    [
        ('output.dir="my out"', "TFCI_OUTPUT_DIR", "my out"),
        ("python.version = '3.12'", "TFCI_PYTHON_VERSION", "3.12"),
        ('docker.pull="true"', "TFCI_DOCKER_PULL_ENABLE", "1"),
        ("remote.headers=['a=b']", "TFCI_REMOTE_HEADERS", '["a=b"]'),
        (r'remote.headers=["a=\/"]', "TFCI_REMOTE_HEADERS", '["a=/"]'),
        ('export.A="b"', "A", "b"),
        ("""export.A='"b"'""", "A", '"b"'),
        ('export.A="b" or "c"', "A", '"b" or "c"'),
        ('export.A=["b"]', "A", '["b"]'),
        ('TFCI_OF_OUR_OWN="b"', "TFCI_OF_OUR_OWN", '"b"'),
    ],
)
def test_other_values_in_an_override(project, flag, variable, value):
    assert project.compose("", flag).settings.variables()[variable] == value


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        *((f"upload.expect={text}", "keeps the inner quotes") for text in ("[a, b]", "[a,b]", "[[ab]*.whl]")),
        ('upload.expect=["a", "b"', "is not valid"),
        ("upload.expect=[\u201ca\u201d]", "is not valid"),
        ('output.dir=["a"]', "is not text"),
        (r'output.dir="C:\out"', "between single quotes"),
    ],
)
def test_an_override_that_could_mean_two_things_is_refused(project, flag, cause):
    with pytest.raises(ConfigErrors, match=cause):
        project.compose("", flag)


def test_quotes_that_would_hold_two_words_in_a_file_make_one_and_tfci_says_so(project):
    config = project.compose("", 'upload.expect="a b"')
    assert config.settings.upload.expect == ("a b",)
    assert "the quotes make this one word" in config.warnings[0]


def test_the_repeat_command_keeps_a_list_and_masks_a_secret_in_it(project):
    project.job("job", 'echo "$TFCI_BAZEL_COMMON_ARGS"')
    done = project.tfci("run", "job", '--set=bazel.args=["--a", "--remote_header=k=hunter2"]')
    assert "--a --remote_header=k=***" in done.out
    assert """--set 'bazel.args=["--a", "--remote_header=k=***"]'""" in project.result["repeat"]


@pytest.mark.parametrize("name", ["tfci.toml", ".tfci/mine.toml"])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('docker.image\u00a0= "a"', "non-breaking"),
        ('docker.image = "a"\u202f', "U+202F"),
        ("docker.image = \u201ca\u201d", "curly quote"),
        ('docker.image = "a\u201d', "curly quote"),
        ("docker.image = 'a\u2019", "curly quote"),
        ('\u200bdocker.image = "a"', "zero-width"),
        ('\ufeffdocker.image = "a"', "zero-width"),
        ('docker."image\u200b" = "a"', "zero-width"),
        ("```toml", "Markdown code fence"),
        ("~~~", "Markdown code fence"),
    ],
)
def test_what_pasting_leaves_in_toml_is_named(project, name, line, cause):
    project.write(".tfci/mine.toml", "")
    project.write(name, f"# It\u2019s fine here.\n{line}\ndocker.pull = false\n")
    with pytest.raises(ConfigErrors) as raised:
        project.compose("mine")
    assert cause in str(raised.value)
