import os
import sys
import unittest
import zipfile
from pathlib import Path


class PrebuiltWheelTest(unittest.TestCase):
    def test_wheel_works(self):
        wheel = next(Path("dist").glob("*.whl"), None)
        self.assertIsNotNone(wheel, "dist/ has no wheel")
        print(f"Testing {wheel}")
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(os.environ["TEST_TMPDIR"])
        sys.path.insert(0, os.environ["TEST_TMPDIR"])
        import minitf

        self.assertEqual(minitf.add(1, 2), 3)
        self.assertRegex(minitf.bzip2_version(), r"^1\.")
