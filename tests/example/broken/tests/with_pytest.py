import os
import sys

import pytest


def test_sum():
    print("\x1b[31mred\x1b[0m")
    assert sum([1, 2]) == 4


def test_fine():
    assert sum([]) == 0


if __name__ == "__main__":
    report = [f"--junitxml={os.environ['XML_OUTPUT_FILE']}"] if "xml" in sys.argv else []
    sys.exit(pytest.main([__file__, "-p", "no:cacheprovider", *report]))
