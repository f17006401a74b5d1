import os
import pty


def on_a_terminal(project, *args, env=None, typed=b"", code=0):
    ours, theirs = pty.openpty()
    process = project.start(
        *args, env={"TERM": "xterm", "SHELL": "sh", **(env or {})}, stdin=theirs, stdout=theirs, stderr=theirs
    )
    os.close(theirs)
    os.write(ours, typed)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal:
        try:
            while chunk := terminal.read(4096):
                shown += chunk
        except OSError:
            pass
    assert process.wait() == code, shown
    return shown.decode()
