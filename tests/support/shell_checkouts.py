"""A small checkout with scripts in the manner of TensorFlow's, and random shell profiles for it."""

import os
import random
import subprocess

ENVS = "ci/official/envs"
SETUP = 'source "${BASH_SOURCE%/*}/utilities/setup.sh"\n'
FILES = {
    "WORKSPACE": 'workspace(name = "org_tensorflow")\n',
    ".bazelrc": "build:cuda_wheel --define=wheel=1\nbuild:rbe_linux_cpu --jobs=1\n",
    "ci/official/pycpp.sh": f"{SETUP}tfrun bazel test $TFCI_BAZEL_COMMON_ARGS\n",
    "ci/official/wheel.sh": f"{SETUP}tfrun bazel build --config=cuda_wheel\n",
    "ci/official/utilities/setup.sh": "set -a\n",
    "ci/official/utilities/rename_and_verify_wheels.sh": "echo 'No GPU devices found!'\n",
    "ci/official/utilities/code_check_full.bats": "",
    f"{ENVS}/ci_default": "TFCI_BAZEL_COMMON_ARGS=\nTFCI_DOCKER_ARGS=\nTFCI_WHL_IMPORT_TEST_ENABLE=1\n",
    f"{ENVS}/py311": "TFCI_PYTHON_VERSION=3.11\n",
    f"{ENVS}/linux_x86": """\
TFCI_BAZEL_COMMON_ARGS="--repo_env=HERMETIC_PYTHON_VERSION=$TFCI_PYTHON_VERSION --config cuda"
TFCI_BAZEL_TARGET_SELECTING_CONFIG_PREFIX=linux_cpu
TFCI_OUTPUT_DIR=build_output
""",
}


def write_checkout(project):
    for name, text in FILES.items():
        project.write(name, text)
    project.commit("the scripts")


def listed(output, heading):
    """The rows under the heading that has these words."""
    [part] = [part for part in output.split("\n\n") if heading in part.partition("\n")[0]]
    return [row.strip() for row in part.splitlines()[1:]]


def convert_and_delete(project, **options):
    done = project.tfci("init", "--from-shell", **options)
    for name in listed(done.out, "you can delete them"):
        (project.root / name).unlink()
    return done


def bash_variables(root, names, uname, environ):
    """What bash alone makes of a profile list."""
    sources = "".join(f"source {ENVS}/{name} >/dev/null; " for name in ("ci_default", *names))
    script = f"uname() {{ echo {uname}; }}; set -a; {sources} env -0"
    environ = {"PATH": os.environ["PATH"]} | environ
    listing = subprocess.check_output(["bash", "-c", script], cwd=root, env=environ, text=True)
    return dict(item.split("=", 1) for item in listing.split("\0") if item)


class RandomProfiles:
    """Writes shell in the forms that profiles have. The profiles read FLAGS, MODE and PLACE."""

    LISTS = ("TFCI_BAZEL_COMMON_ARGS", "TFCI_DOCKER_ARGS")
    TEXTS = ("TFCI_LIB_SUFFIX", "PLAIN", "OTHER")
    SWITCHES = ("TFCI_WHL_BAZEL_TEST_ENABLE", "TFCI_WHL_AUDIT_ENABLE")
    WORDS = (
        *("--a", "--b=é", "--config x", "--c=$PLACE/x", "--d=${PLACE:-/tmp}", "$FLAGS", "${FLAGS:---e --f}"),
        *("--g=$TFCI_PYTHON_VERSION", "--h=${TFCI_OUTPUT_DIR}/y", r"--i=\$HOME", r"--j=\${k}", "--l=a#b"),
    )
    VALUES = (
        *("", "plain", "'$no ${reference}'", '"two words"', "$PLACE", '"${PLACE}"/a', r"a\ b", "a'b'\"c\""),
        *('"${MODE:-${PLACE:-none}}"', '"$(git rev-parse HEAD)"', r"'C:\new'", r'"C:\t\"q\""', "py$MODE"),
    )
    TESTS = (
        *('$(uname -s) == "Darwin"', "$(uname -s) = MSYS_NT*", "`uname` != Linux", '-n "$PLACE"', "-z $MODE"),
        *(
            '"$MODE" == fast',
            "$MODE != slow",
            '"$TFCI_PYTHON_VERSION" == 3.11',
            "-f WORKSPACE",
            "! -f absent",
        ),
    )

    def __init__(self, seed):
        self.random = random.Random(seed)

    def profile(self):
        return "\n".join(self.statement(depth=2) for _ in range(self.random.randint(2, 4))) + "\n"

    def statement(self, depth):
        forms = [self.assignment, self.assignment]
        if depth:
            forms += [lambda: self.branches(depth - 1), lambda: self.case(depth - 1)][:depth]
        return self.random.choice(forms)()

    def assignment(self):
        choice = self.random.choice
        name, words = choice(self.LISTS), " ".join(self.random.sample(self.WORDS, 2))
        text = f"{choice(self.TEXTS)}={choice(self.VALUES)}"
        lists = (f'{name}="${name} {words}"', f'{name}+=" {words}"', f'{name}="{words}"')
        line = choice([*lists, text, text, f"{choice(self.SWITCHES)}={choice(['', 0, 1])}"])
        return choice(["", "export ", "# A comment\n"]) + line + choice(["", "  # why"])

    def test(self):
        one, other = self.random.sample(self.TESTS, 2)
        forms = ["[[ {} ]]", "[[ {} ]]", "[[ {} && {} ]]", "[[ {} ]] || [[ {} ]]", "! [[ {} ]]"]
        return self.random.choice(forms).format(one, other)

    def branches(self, depth):
        lines = [f"if {self.test()}; then", self.statement(depth)]
        if self.random.random() < 0.4:
            lines += [f"elif {self.test()}", "then", self.statement(depth)]
        if self.random.random() < 0.6:
            lines += ["else", self.statement(depth)]
        return "\n".join([*lines, "fi"])

    def case(self, depth):
        word, patterns = self.random.choice(
            [
                ("$TFCI_PYTHON_VERSION", ["3.11", "3.12|3.11"]),
                ('"$MODE"', ["fast | slow", '""']),
                ("$(uname -s)", ["Darwin", "MSYS*|Linux"]),
            ]
        )
        patterns = [*self.random.sample(patterns, 2), "*"][: self.random.randint(1, 3)]
        arms = (f"{pattern})\n{self.statement(depth)}\n;;" for pattern in patterns)
        return "\n".join([f"case {word} in", *arms, "esac"])

    def environ(self):
        values = {"FLAGS": ["--one", "--one  --two"], "MODE": ["fast", "slow", "other"], "PLACE": ["/a", "b"]}
        chosen = {name: self.random.choice([None, "", *own]) for name, own in values.items()}
        return {name: value for name, value in chosen.items() if value is not None}
