import subprocess
import unittest
from pathlib import Path


class EnvironmentTest(unittest.TestCase):
    def test_git_works(self):
        # Bazel does not know that this depends on the image.
        self.assertIn("git version", subprocess.check_output(["git", "--version"], text=True))

    def test_numpy_is_pinned(self):
        lock = Path("tensorflow/tools/requirements.txt").read_text()
        if not lock:
            self.skipTest("this Python has no lock file")
        print(lock)
        self.assertIn("numpy==", lock)
