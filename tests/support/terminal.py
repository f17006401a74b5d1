import fcntl
import os
import pty
import select
import termios
import time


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


class Session:
    """tfci in the foreground of a terminal of its own, at which the test types."""

    def __init__(self, project, *args, env=None, size=(24, 100), **options):
        self._ours, self._theirs = pty.openpty()
        self.resize(*size)
        self.process = project.start(
            *args,
            env={"TERM": "xterm", **(env or {})},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY),
            **dict.fromkeys(("stdin", "stdout", "stderr"), self._theirs) | options,
        )
        self._shown = ""
        self._read_up_to = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self._ours)  # This hangs up on a tfci that still runs.
        os.close(self._theirs)
        self.process.wait(60)

    @property
    def local_modes(self):
        return termios.tcgetattr(self._ours)[3]

    def resize(self, rows, columns):
        termios.tcsetwinsize(self._ours, (rows, columns))

    def type(self, text):
        os.write(self._ours, text.encode())

    def expect(self, text):
        """Wait for a text that comes after the last one that was expected."""
        assert self._comes(text, 90), self._shown

    def retype_until(self, typed, text):
        for _ in range(30):
            self.type(typed)
            if self._comes(text, 1):
                return
        raise AssertionError(self._shown)

    def finish(self, code):
        """Wait for the end, and return all that was shown."""
        limit = time.monotonic() + 90
        while self._read() or self.process.poll() is None:
            assert time.monotonic() < limit, self._shown
        assert self.process.returncode == code, self._shown
        return self._shown

    def _comes(self, text, seconds):
        limit = time.monotonic() + seconds
        while (at := self._shown.find(text, self._read_up_to)) < 0:
            if time.monotonic() > limit or not (self._read() or self.process.poll() is None):
                return False
        self._read_up_to = at + len(text)
        return True

    def _read(self):
        if not select.select([self._ours], [], [], 0.1)[0]:
            return False
        self._shown += os.read(self._ours, 1 << 16).decode(errors="replace")
        return True
