import unittest
from pathlib import Path


class FlakyTest(unittest.TestCase):
    def test_passes_on_the_second_attempt(self):
        # A sandbox keeps nothing between attempts. But the launcher is a link into Bazel's
        # output tree, which holds the logs of this run's failed attempts.
        outputs = Path("showcase/flaky_test").resolve().parents[2]
        first_attempt = outputs / "testlogs/showcase/flaky_test/test_attempts/attempt_1.log"
        self.assertTrue(first_attempt.exists(), "the first attempt always fails")
