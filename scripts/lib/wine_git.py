"""A git.exe for wine, where no Windows git works. It runs Linux's git, and translates the paths on drive Z.

`python.exe wine_git.py --install FOLDER` makes the program.
"""

import _winapi
import os
import sys
import time


def install(folder):
    import zipapp

    from distlib.scripts import WRAPPERS

    os.makedirs(os.path.join(folder, "source"), exist_ok=True)
    write(os.path.join(folder, "source/__main__.py"), read(__file__))
    with open(os.path.join(folder, "git.exe"), "wb") as program:
        program.write(WRAPPERS["t64.exe"] + f'#!"{sys.executable}" -I -S\n'.encode())
        zipapp.create_archive(os.path.join(folder, "source"), os.path.join(folder, "git.zip"))
        program.write(read(os.path.join(folder, "git.zip")))


def read(path):
    with open(path, "rb") as file:
        return file.read()


def write(path, data):
    with open(path, "wb") as file:
        file.write(data)


def for_linux(word):
    if "Z:\\" in word or "Z:/" in word:
        word = word.replace("\\", "/").replace("///Z:/", "///").replace("Z:/", "/")
    if word == "nul" or word.endswith("=nul"):
        word = word.removesuffix("nul") + "/dev/null"
    return "'" + word.replace("'", "'\\''") + "'"


def main(words):
    # Wine starts a Linux program, but can neither wait for it nor give it pipes. So all goes through files.
    stem = f"Z:/tmp/wine-git-{os.urandom(8).hex()}"
    reads_input = any(word.startswith(("--stdin", "--batch", "--index-info", "mktree")) for word in words)
    write(f"{stem}.in", sys.stdin.buffer.read() if reads_input else b"")
    own = (f"{name}={value}" for name, value in os.environ.items() if name.startswith(("GIT_", "XDG_")))
    command = " ".join(map(for_linux, ["/usr/bin/env", "-i", "PATH=/usr/bin:/bin", *own, "git", *words]))
    script = f"cd {for_linux(os.getcwd())} && {command} <$0.in >$0.out 2>$0.err"
    write(stem, f"{script}; echo $? >$0.new; mv $0.new $0.code".encode())
    try:
        _winapi.CreateProcess(r"Z:\bin\sh", f"sh {stem[2:]}", None, None, False, 0, None, None, None)
    except OSError as error:
        sys.exit(f"Cannot start Linux's git: {error}")
    while not os.path.exists(f"{stem}.code"):
        time.sleep(0.005)
    out, err, code = (read(f"{stem}.{name}") for name in ("out", "err", "code"))
    for ending in ("", ".in", ".out", ".err", ".code"):
        os.remove(stem + ending)
    if "rev-parse" in words:  # Git for Windows prints a drive, and forward slashes.
        out = b"".join(b"Z:" + line if line.startswith(b"/") else line for line in out.splitlines(True))
    sys.stdout.buffer.write(out)
    sys.stderr.buffer.write(err)
    return int(code)


if __name__ == "__main__":
    sys.exit(install(sys.argv[2]) if sys.argv[1:2] == ["--install"] else main(sys.argv[1:]))
