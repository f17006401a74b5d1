"""Only `tfci.system` has code that differs by operating system."""

import ast

import pytest

from support.project import REPOSITORY

MODULES = {"fcntl", "grp", "msvcrt", "platform", "psutil", "pty", "pwd", "resource", "select", "selectors"}
MODULES |= {"termios", "tty", "winreg", "ctypes"}
ATTRIBUTES = {
    "sys": {"platform"},
    "socket": {"AF_UNIX"},
    "os": {"name", "uname", "fork", "kill", "killpg", "setsid", "getsid", "getpgid", "getpgrp", "tcgetpgrp"}
    | {"tcsetpgrp", "getuid", "geteuid", "getgid", "getegid", "getgroups", "chown", "mkfifo", "openpty"},
}
KEYWORDS = {"start_new_session", "process_group", "preexec_fn", "creationflags"}


def is_particular(module, name):
    if module == "signal":
        return name not in ("SIGINT", "SIGTERM")  # Every system has these numbers.
    return module in MODULES or name in ATTRIBUTES.get(module, ())


def differs_by_system(node):
    match node:
        case ast.Import(names=names):
            return any(alias.name in MODULES for alias in names)
        case ast.ImportFrom(module=module, names=names):
            return any(is_particular(module, alias.name) for alias in names)
        case ast.Attribute(attr="st_uid" | "st_gid" | "st_ctime" | "st_ctime_ns"):
            return True
        case ast.Attribute(value=ast.Name(id=module), attr=name):
            return module not in MODULES and is_particular(module, name)
        case ast.Call(func=ast.Name(id="hasattr" | "getattr"), args=[ast.Name(id="os" | "signal"), *_]):
            return True
        case ast.Call(args=[ast.Constant(value=str(path)), *_]):
            return path.startswith("/proc/")
        case ast.keyword(arg=name):
            return name in KEYWORDS
    return False


def test_no_other_package_asks_which_system_this_is_or_needs_a_certain_one():
    package = REPOSITORY / "tfci"
    found = [
        f"{path.relative_to(REPOSITORY)}:{node.lineno}"
        for path in package.rglob("*.py")
        if not path.is_relative_to(package / "system")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if differs_by_system(node)
    ]
    assert found == []


@pytest.mark.parametrize(
    "code",
    [
        "import termios",
        "from os import getuid",
        "sys.platform == 'win32'",
        "hasattr(signal, 'setitimer')",
        "signal.SIGKILL",
        "path.stat().st_uid",
        "path.stat().st_ctime_ns",
        "open('/proc/meminfo')",
        "Popen(argv, start_new_session=True)",
    ],
)
def test_the_check_sees_it(code):
    assert any(map(differs_by_system, ast.walk(ast.parse(code))))


def lacks_an_encoding(node):
    """Without one, Windows takes a code page. Ruff's rule misses most calls, as it cannot tell a Path."""
    match node:
        case ast.Call(keywords=keywords) if any(keyword.arg == "encoding" for keyword in keywords):
            return False
        case ast.Call(func=ast.Attribute(value=ast.Name(id="tarfile"))):
            return False
        case ast.Call(func=ast.Attribute(attr="read_text"), args=[]):
            return True
        case ast.Call(func=ast.Attribute(attr="write_text")):
            return True
        case ast.Call(func=ast.Attribute(attr="open"), args=[] | [ast.Constant(value="r" | "w" | "a")]):
            return True
        case ast.Call(func=ast.Name(id="open"), args=[_] | [_, ast.Constant(value="r" | "w" | "a")]):
            return True
    return False


def test_every_text_file_is_opened_with_an_encoding():
    assert lacks_an_encoding(ast.parse("path.open(errors='replace')", mode="eval").body)
    found = [
        f"{path.relative_to(REPOSITORY)}:{node.lineno}"
        for path in (REPOSITORY / "tfci").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if lacks_an_encoding(node)
    ]
    assert found == []
