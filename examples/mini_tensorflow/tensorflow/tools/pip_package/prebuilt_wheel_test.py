import unittest

import minitf


class PrebuiltWheelTest(unittest.TestCase):
    def test_wheel_works(self):
        self.assertEqual(minitf.add(1, 2), 3)
        self.assertRegex(minitf.bzip2_version(), r"^1\.")
