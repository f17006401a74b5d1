"""`tfci bisect --metric`, on a shell command."""

import pytest

from tfci.features.bisect.metric.measuring import parse_number

from support.bisecting import bisect, history
from support.browser import opened

pytestmark = pytest.mark.slow

PRINT = 'echo "size: $(cat code) bytes"'
SIZE = r"size: (\S+) bytes"


def measure(project, values, *args, command=PRINT, metric=SIZE, code=0):
    commits = history(project, values)
    return commits, bisect(project, commits, "--metric", metric, *args, command=command, code=code)


def test_two_steps_with_their_values_shares_and_charts(project):
    commits, done = measure(project, [100] * 3 + [175] * 4 + ["none"] + [175] * 2 + [200] * 2)
    answer = done.json
    assert (answer["verdict"], answer["culprit"], answer["confidence"]) == ("culprit", commits[3], 0.98)
    assert [
        (one["commit"], one["before"]["value"], one["after"]["high"], one["share"])
        for one in answer["culprits"]
    ] == [
        (commits[3], 100, 175, 0.75),
        (commits[10], 175, 200, 0.25),
    ]
    assert (answer["metric"]["good"]["value"], answer["metric"]["bad"]["value"]) == (100, 200)
    assert "Change     +75 (+75.0%)\nExplains   75% of the whole change" in done.err
    assert f"  {commits[0][:12]}  ●{'·' * 23}  100" in done.err
    assert f"> {commits[10][:12]}  {'·' * 23}●  200" in done.err
    with opened(project.root / "build_output/bisect/index.html") as page:
        dots = [dot.bounding_box() for dot in page.locator("#chart circle").all()]
        assert dots[0]["x"] < dots[-1]["x"]
        assert dots[0]["y"] > dots[-1]["y"]
        assert page.locator("#chart .bad").count() == 2
        assert "75% of the whole change" in page.inner_text("body")


def test_seconds_are_the_commands(project):
    commits, done = measure(
        project, [0.01, 0.01, 0.15, 0.15], command='sleep "$(cat code)"', metric="seconds"
    )
    [culprit] = done.json["culprits"]
    assert culprit["commit"] == commits[2]
    assert 0.01 <= culprit["before"]["value"] < 0.15 <= culprit["after"]["value"]


@pytest.mark.parametrize(
    ("values", "said", "gradual", "resolution"),
    [
        ([5] * 4, "any change in it would have shown", False, 0),
        (range(100, 112), "slow growth with no jump", True, None),
    ],
)
def test_no_step_is_no_culprit(project, values, said, gradual, resolution):
    answer = measure(project, values, "--no-flaky", code=1)[1].json
    assert (answer["verdict"], said in answer["message"]) == ("no-culprit", True)
    assert (answer["metric"]["gradual"], answer["metric"]["resolution"]) == (gradual, resolution)
    assert answer["runs"] == answer["probes"]


def test_noise_that_could_hide_a_step_is_undecided(project, tmp_path):
    # The number follows only how often the command has run.
    count = tmp_path / "count"
    command = f'echo >> {count}; echo "size: $(( $(wc -l < {count}) / 8 * 37 % 101 )) bytes"'
    _, done = measure(project, [1, 2], command=command, code=1)
    assert (done.json["verdict"], done.json["culprits"], done.json["confidence"]) == ("undecided", [], None)
    assert "Noise may hide a jump" in done.json["message"]


def test_an_end_with_no_number_is_an_error_that_shows_the_output_and_a_resume_tries_it_again(
    project, tmp_path
):
    command = f"test -e {tmp_path}/fixed || {{ echo '<b>no tool</b>'; exit; }}; {PRINT}"
    commits, done = measure(project, [1, 1, 2], "--no-flaky", command=command, code=2)
    assert f"The bad end, {commits[2][:12]}, gives no number" in done.json["message"]
    assert "<b>no tool</b>" in done.err
    assert "<b>no tool" not in project.read("build_output/bisect/index.html")
    (tmp_path / "fixed").touch()
    assert project.tfci("bisect", "--resume", "--format=json").json["culprit"] == commits[2]


def test_a_failed_runs_number_counts_only_if_an_end_fails_too(project):
    commits, done = measure(project, [1, 1, 9, 9, 9], "--no-flaky", command=f"{PRINT}; [ $(cat code) -lt 5 ]")
    assert done.json["culprit"] == commits[2]
    commits, done = measure(project, [5, 5, 0, 5, 9], "--no-flaky", command=f"{PRINT}; [ $(cat code) != 0 ]")
    assert [(one["commit"], one["before"]["value"]) for one in done.json["culprits"]] == [(commits[4], 5)]


def test_the_last_match_counts_through_colours_and_carriage_returns(project):
    command = r'printf "t=0\r\nt=\033[1m%s\033[0m\r\n" "$(cat code)"'
    commits, done = measure(
        project, ["1,000", "1,000", "1,200.5"], "--no-flaky", command=command, metric="^t=(.*)$"
    )
    assert (done.json["culprit"], done.json["metric"]["bad"]["value"]) == (commits[2], 1200.5)
    assert done.err.count("matches more than once") == 1


def test_without_a_good_end_it_steps_back_and_a_resume_repeats_nothing(project):
    commits = history(project, [1] * 5 + [2] * 6)
    args = ("--metric", SIZE, "--command", PRINT, "--no-flaky", "--format=json")
    assert project.tfci("bisect", *args, "--max-probes=3", code=1).json["verdict"] == "undecided"
    answer = project.tfci("bisect", "--resume", "--max-probes=50", "--format=json").json
    assert (answer["culprit"], answer["probes"]) == (commits[5], 7)
    assert "differs in: metric" in project.tfci("bisect", "--resume", *args, "--metric=(.)", code=2).err


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["--metric", "wheelsize"], "Did you mean 'wheel-size'?"),
        (["--metric", r"\d+"], "a pattern with a (group)"),
        (["--metric", "("], "not a regular expression"),
        (["--metric", "seconds", "--fixed", "--command", "true"], "--metric goes with none of"),
        (["--metric", "seconds", "--mode", "build", "--", "//:a"], "this job only builds"),
    ],
)
def test_refusals(project, args, said):
    project.commit()
    assert said in project.tfci("bisect", *args, code=2).err


@pytest.mark.parametrize(
    ("text", "number"), [(" 12 ", 12), ("-1.5e3", -1500), ("1,234,567", 1234567), (".5", 0.5)]
)
def test_numbers(text, number):
    assert parse_number(text) == number


@pytest.mark.parametrize("text", ["", "nan", "inf", "1e400", "1,5", "1.2.3", "12ms"])
def test_what_is_no_number(text):
    with pytest.raises(ValueError, match=r"no finite number|could not convert"):
        parse_number(text)
