"""Calling tfci in the test's own process, which saves the time that Python takes to start and import it.

A call has its own folder, environment, standard streams and signal handlers, and leaves nothing to the next.
"""

import contextlib
import functools
import gc
import logging
import os
import signal
import sys
import threading
import warnings
from concurrent.futures import Future
from unittest import mock

import psutil
import pytest

from tfci import cli
from tfci.errors import DeadlinePassed
from tfci.execution import output_guard
from tfci.execution.containers import endpoint
from tfci.system import signals

# Python, the C library or the loader reads these only once in a process. Click's completion changes itself.
_READ_AT_START_UP = ("PYTHON", "LANG", "LC_", "TZ", "TMP", "TEMP", "LD_", "_TFCI_COMPLETE")
# These are slow to fill, and depend only on tfci's own files. Every other cache is emptied after a call.
_CONSTANT_CACHES = {
    "tfci.bazel.action_graph._container_type",
    "tfci.bazel.flag_table._table",
    "tfci.report.pages.template",
}
_HIDDEN_WARNINGS = (DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning)


def _start_up_variables(environ):
    return {name: value for name, value in environ.items() if name.startswith(_READ_AT_START_UP)}


_AT_START_UP = _start_up_variables(os.environ)


def changes_start_up(environ):
    """Whether this environment has a change that only a new process would notice."""
    return _start_up_variables(environ) != _AT_START_UP


def call(argv, folder, environ, stdin, *, one_stream, seconds):
    """Return the command's exit code, and the bytes of its standard output and standard error."""
    with _time_limit(seconds):
        with (
            contextlib.chdir(folder),
            _environment(environ),
            mock.patch.object(sys, "argv", argv),
            _standard_streams(stdin, one_stream) as (out, err),
            _default_reporting(),
            _own_state(),
            _own_threads(),
            _own_signals(),
        ):
            code = _exit_code()
        return code, out.result(), err.result()


def _exit_code():
    try:
        cli.main()
    except SystemExit as stop:
        return (stop.code or 0) % 256
    return 0


@contextlib.contextmanager
def _time_limit(seconds):
    """tfci uses the alarm itself, so this takes another signal."""
    before = signal.signal(signal.SIGUSR2, lambda *_: pytest.fail(f"tfci took more than {seconds} seconds"))
    timer = threading.Timer(seconds, signal.pthread_kill, (threading.get_ident(), signal.SIGUSR2))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        signal.signal(signal.SIGUSR2, before)


@contextlib.contextmanager
def _environment(environ):
    before = dict(os.environ)
    try:
        _set_environment(environ)
        yield
    finally:
        _set_environment(before)


def _set_environment(environ):
    for name in os.environ.keys() - environ.keys():
        del os.environ[name]
    os.environ.update({name: os.fspath(value) for name, value in environ.items()})


@contextlib.contextmanager
def _standard_streams(stdin, one_stream):
    """Yield the futures of all that is written. As with any pipe, they wait for a child that holds it."""
    with contextlib.ExitStack() as stack:
        if stdin is None:
            source = os.open(os.devnull, os.O_RDONLY)
        else:
            source, feed = os.pipe()
            _in_background(_write_all, feed, stdin)
        stack.enter_context(_redirected("stdin", 0, source))
        written = []
        for name, fd in (("stdout", 1), ("stderr", 2)):
            ours, theirs = os.pipe()
            written.append(_in_background(_read_all, ours))
            stack.enter_context(_redirected(name, fd, theirs))
        if one_stream:
            os.dup2(1, 2)
        yield written


@contextlib.contextmanager
def _redirected(name, fd, target):
    """Point a file descriptor, and its stream in `sys`, at `target`, which this closes."""
    original, before = getattr(sys, f"__{name}__"), os.dup(fd)
    os.dup2(target, fd)
    os.close(target)
    mode, buffering = {"stdin": ("r", -1), "stdout": ("w", -1), "stderr": ("w", 1)}[name]
    try:
        with (
            open(fd, mode, buffering, original.encoding, original.errors, "\n", closefd=False) as stream,
            mock.patch.object(sys, name, stream),
        ):
            yield
    finally:
        os.dup2(before, fd)
        os.close(before)


def _in_background(function, *args):
    future = Future()
    threading.Thread(target=lambda: future.set_result(function(*args)), daemon=True).start()
    return future


def _read_all(fd):
    with open(fd, "rb") as pipe:
        return pipe.read()


def _write_all(fd, data):
    with contextlib.suppress(BrokenPipeError), open(fd, "wb") as pipe:
        pipe.write(data)


@contextlib.contextmanager
def _default_reporting():
    """Send warnings, libraries' logs and threads' tracebacks to standard error. pytest would take them."""
    with (
        warnings.catch_warnings(),
        mock.patch.object(logging.root, "handlers", []),
        mock.patch.object(sys, "unraisablehook", sys.__unraisablehook__),
        mock.patch.object(threading, "excepthook", threading.__excepthook__),
    ):
        warnings.resetwarnings()
        for category in _HIDDEN_WARNINGS:
            warnings.simplefilter("ignore", category)
        warnings.showwarning = _show_warning
        yield


def _show_warning(message, category, filename, lineno, *_):
    sys.stderr.write(warnings.formatwarning(message, category, filename, lineno))


@contextlib.contextmanager
def _own_state():
    """Other tests call tfci's functions directly, so no state may come from them, or be left to them."""
    _forget()
    threshold = gc.get_threshold()
    try:
        with mock.patch.object(gc, "freeze"):
            yield
    finally:
        gc.set_threshold(*threshold)
        _forget()
        gc.collect(1)  # This closes the call's sockets and files, as the end of a process would.


def _forget():
    cli.reset()
    output_guard._clean.clear()
    while endpoint._services:
        endpoint._services.pop().stdin.close()  # That ends it.
    psutil.process_iter.cache_clear()
    for module in [name for name in list(sys.modules) if name.startswith("tfci.")]:
        for cache in _caches_in(sys.modules[module]):
            cache.cache_clear()


@functools.cache
def _caches_in(module):
    values = list(vars(module).values()) if module else []
    methods = [method for value in values if isinstance(value, type) for method in vars(value).values()]
    caches = [value for value in values + methods if isinstance(value, type(_caches_in))]
    return [cache for cache in caches if f"{cache.__module__}.{cache.__name__}" not in _CONSTANT_CACHES]


@contextlib.contextmanager
def _own_threads():
    """Wait for the threads that the call starts. Those that the test's servers start meanwhile may go on."""
    own, start = [threading.current_thread()], threading.Thread.start

    def start_and_note(thread):
        if threading.current_thread() in own:
            own.append(thread)
        start(thread)

    with mock.patch.object(threading.Thread, "start", start_and_note):
        yield
        for thread in own[1:]:
            thread.join(30)
            assert not thread.is_alive(), f"tfci left {thread.name} running"


@contextlib.contextmanager
def _own_signals():
    before = {number: signal.getsignal(number) for number in signal.valid_signals()}
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        for number, handler in before.items():
            if signal.getsignal(number) != handler:
                signal.signal(number, handler)
    # A signal that tfci got, such as Ctrl-C, was meant for pytest.
    with contextlib.suppress(DeadlinePassed):
        signals.raise_if_stopped()
