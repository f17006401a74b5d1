"""Finding the steps of a checkout's shell scripts that the built-in jobs do not take."""

import re
from collections.abc import Collection, Iterator
from functools import cache
from itertools import dropwhile
from pathlib import PurePosixPath

from tfci.profiles import lost_scripts
from tfci.profiles.catalog import BASE, Catalog
from tfci.profiles.config import Config
from tfci.profiles.settings import KEY_OF_VARIABLE
from tfci.profiles.shell_syntax import all_commands, without_comments
from tfci.workspace.checkout import SHELL_CI

SWITCH = re.compile(r"TFCI_\w+_ENABLE")
# The files whose work tfci does itself, besides the jobs' own scripts.
REPLACED_UTILITIES = (
    *("setup.sh", "setup_docker.sh", "docker.sh", "setup_macos.sh", "windows.sh", "get_versions.sh"),
    *("cleanup_docker.sh", "cleanup_summary.sh", "generate_index_html.sh", "rename_and_verify_wheels.sh"),
    *("convert_msys_paths_to_win_paths.py", "extract_resultstore_links.py"),
)
# Every job's script sources these, on the branches that have them.
_OTHER_HELPERS = (
    *("cleanup_docker.sh", "cleanup_summary.sh", "docker.sh", "generate_index_html.sh"),
    *("get_versions.sh", "windows.sh"),
)
_BEFORE_A_PROGRAM = re.compile(r"(?s)if|elif|while|until|!|time|tfrun|sudo|env|exec|\w+\+?=.*|[\w-]+\(\)|\{")
# The shell's own words, and the programs that only handle text and files.
_PLAIN_PROGRAMS = """
    [ [[ : . } alias break case cd command continue declare do done echo else esac exit export false fi for
    function local popd printf pushd pwd read readonly return set shift shopt source test then trap true
    type unset awk basename cat chmod cp cut cygpath date dirname find grep head ls mkdir mktemp mv realpath
    rm sed sleep sort stat tail tee tr uname uniq wc which xargs bash bazel python python3
    replace_drive_letter_with_prefix
"""
_STAGING = "gcloud gsutil powershell"
_DRIVER = "apt-cache apt-get apt-key curl ldconfig nvidia-smi rocm-smi"
# The programs whose work tfci does for each script. Any script that is not named here sets up the machine.
_PROGRAMS = {
    **dict.fromkeys(("any.sh", "debug_tfci.sh", "pycpp.sh"), ""),
    **dict.fromkeys(("code_check_changed_files.sh", "code_check_full.sh"), "bats"),
    "bisect.sh": "git",
    "installer_wheel.sh": _STAGING,
    "libtensorflow.sh": f"{_STAGING} nvidia-smi rocm-smi",
    "rename_and_verify_wheels.sh": _DRIVER,
    "upload.sh": "gcloud gsutil pip twine",
    "wheel.sh": f"{_STAGING} {_DRIVER}",
}
_SET_UP_PROGRAMS = "brew docker gcloud git netsh pip powershell pyenv wget"
# The keys of envs/tensorflow.toml that give each job its flags, targets and scripts.
_KEYS = {
    "code_check_changed_files": ("checks.",),
    "code_check_full": ("checks.",),
    "installer_wheel": ("installer.",),
    "libtensorflow": ("library.",),
    "pycpp": ("pycpp.", "vars."),
    "wheel": ("wheel.", "pycpp.args"),
}
# The scripts, modules, targets, flags and variables whose work is in tfci's code, and not in its TOML.
_KNOWN_WORDS = """
    update_version.py //tensorflow/tools/ci_build:calculate_full_version auditwheel pip venv wheel
    --HERMETIC_PYTHON_VERSION=3.13 --profile --verbose_failures --version --wheel-type TFCI_GIT_DIR
"""
_VARIABLE = re.compile(r"\$\{[^}]*\}|\$\w+")


def scripts_of(job: str, system: str) -> list[str]:
    """Return the scripts that do a built-in job's work on a system, its own first."""
    if job == "requirements":
        return []
    helpers = ["setup", "setup_docker"]
    if system == "macos":
        helpers.append("setup_macos")
    if job == "wheel":
        helpers.append("rename_and_verify_wheels")
    return [f"{SHELL_CI}/{job}.sh", *(f"{SHELL_CI}/utilities/{helper}.sh" for helper in helpers)]


def unsupported_switches(config: Config, job: str) -> Iterator[str]:
    """Find steps of a branch's script that are on but that tfci lacks. Skipping one would be a false pass."""
    if not config.catalog.reads_scripts:
        return
    scripts = scripts_of(job, config.system)
    for name, value in config.settings.export.items():
        if SWITCH.fullmatch(name) and value == "1":
            for script in lost_scripts.lost(config.checkout, scripts):
                yield f"{name} may ask {script} for a step, but that file is gone. Restore it."
            for script in scripts:
                if name in (config.checkout.text(script) or ""):
                    yield f"{name} asks {script} for a step that tfci cannot do. Set it to 0 to go without."


def unknown_steps(catalog: Catalog, job: str, system: str) -> Iterator[str]:
    """Name each program, script, variable, target or Bazel flag of a job's scripts that tfci's job lacks."""
    checkout, dirs = catalog.checkout, catalog.dirs
    scripts = scripts_of(job, system) if catalog.reads_scripts else []
    scripts += [f"{SHELL_CI}/utilities/{name}" for name in _OTHER_HELPERS if scripts]
    texts = {name: checkout.text(name) for name in scripts}
    if not any(texts.values()):
        return
    files = (dirs.project_file, *dirs.project.glob("*.toml"))
    own = without_comments("\n".join(checkout.text(str(one)) or "" for one in files))
    stock = (one for one in catalog.built_in(BASE).assignments if one.key.startswith(_KEYS.get(job, ())))
    known = " ".join(f"{'--config=' if one.key.endswith('config') else ''}{one.value}" for one in stock)
    for script, text in texts.items():
        programs = _PROGRAMS.get(PurePosixPath(script).name, _SET_UP_PROGRAMS)
        for line, word in _unknown_words(text or "", f"{own} {programs}", f"{own} {known}"):
            yield (
                f"{script}:{line}: this has `{word}`, which tfci's job '{job}' lacks. "
                "Add that to the job in tfci.toml, or take it out of the script."
            )


@cache
def _unknown_words(text: str, programs: str, others: str) -> list[tuple[int, str]]:
    """Return a script's unknown words with their lines. The other two texts have the known ones."""
    functions = re.findall(r"(?m)^\s*(?:function\s+([\w-]+)|([\w-]+)\s*\(\))", text)
    programs = " ".join([_PLAIN_PROGRAMS, programs, *map("".join, functions)])
    others = " ".join([_KNOWN_WORDS, *REPLACED_UTILITIES, others])
    commands = list(all_commands(text))
    for_bazel = {
        name
        for command in commands
        if "bazel" in command.words
        for name in re.findall(r"\$\{?(\w+)", " ".join(command.words))
    }
    found: dict[str, int] = {}
    for command in commands:
        if command.end == ")" or (command.end == "|" and len(command.words) == 1):
            continue  # The patterns of a `case`.
        words = [re.sub("[\"']", "", word) for word in command.words]
        call = list(dropwhile(_BEFORE_A_PROGRAM.fullmatch, words))
        for word in call[:1]:
            if re.fullmatch(r"[\w./][\w./+-]*", word) and not _is_script(word) and not _is_in(word, programs):
                found.setdefault(word, command.line)
        for word in (
            *_what_is_run(call),
            *_bazel_words(words, call, for_bazel),
            *_other_variables(words, text),
        ):
            if not _is_in(word, others):
                found.setdefault(word, command.line)
    return [(line, word) for word, line in found.items()]


def _other_variables(words: list[str], script: str) -> list[str]:
    """Return the TFCI variables that a command reads, and that are neither settings nor switches."""
    return [
        name
        for name in re.findall(r"\$\{?(TFCI_\w+)", " ".join(words))
        if name not in KEY_OF_VARIABLE and not SWITCH.fullmatch(name) and f"{name}=" not in script
    ]


def _is_script(word: str) -> bool:
    return word.endswith((".sh", ".py", ".bats"))


def _what_is_run(call: list[str]) -> list[str]:
    """Return the file name of the script that a command runs, or its Python module."""
    if call[1:2] == ["-m"] and "python" in call[0]:
        return call[2:3]
    runs_another = call and re.search(r"python|^(bash|sh|bats|source|\.)$", call[0])
    return [word.rpartition("/")[2] for word in call[: 2 if runs_another else 1] if _is_script(word)]


def _bazel_words(words: list[str], call: list[str], variables: Collection[str]) -> list[str]:
    """Return the flags and targets that a command gives Bazel, or keeps in a variable for it."""
    given = call[1:] if call[:1] == ["bazel"] else []
    for word in words:
        assigned = re.fullmatch(r"(?s)(\w+)\+?=(.*)", word)
        if assigned and (assigned[1] in variables or re.search("BAZEL.*_ARGS$", assigned[1])):
            given += assigned[2].strip("()").split()
    joined = re.sub(r"--config\s+", "--config=", " ".join(given))
    return [word for word in joined.split() if re.match(r"--[\w@]|-?//|@", word)]


def _is_in(word: str, known: str) -> bool:
    """Return whether a text has a word. A variable in the word stands for anything."""
    pattern = r"\S*".join(map(re.escape, _VARIABLE.split(word)))
    return bool(re.search(rf"(?<![\w-]){pattern}(?![\w=-])", known))
