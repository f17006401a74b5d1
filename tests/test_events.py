"""The plain form of output that was meant for a terminal."""

from hypothesis import given, settings
from hypothesis import strategies as st

from tfci.events import PlainStream

ERASE = b"\r\x1b[1A\x1b[K"


def through(data, size):
    stream = PlainStream()
    return b"".join(stream.feed(data[at : at + size]) for at in range(0, len(data), size)) + stream.finish()


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 12), min_size=1, max_size=120), st.integers(1, 300))
def test_only_the_messages_remain_however_the_output_is_split(heights, size):
    data = expected = b""
    for number, height in enumerate(heights):
        progress = b"\x1b[32m[1 / 9]\x1b[0m working\n" * height
        data += progress + ERASE * height + b"\x1b[32mINFO: \x1b[0mmessage %d\r\n" % number
        expected += b"INFO: message %d\n" % number
    assert through(data, size) == expected


def test_output_with_no_escapes_passes_at_once_and_unchanged():
    assert PlainStream().feed(b"a\r\nb\xff") == b"a\r\nb\xff"
