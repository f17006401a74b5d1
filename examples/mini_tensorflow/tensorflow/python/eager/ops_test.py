import unittest

import minitf


class AddTest(unittest.TestCase):
    def test_adds(self):
        self.assertEqual(minitf.add(1, 2), 3)

    def test_refuses_text(self):
        self.assertRaises(TypeError, minitf.add, "1", 2)
