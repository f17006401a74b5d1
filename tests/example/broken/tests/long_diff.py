import logging
import unittest


class DiffTest(unittest.TestCase):
    maxDiff = None

    def test_a_logs_an_expected_error(self):
        try:
            int("expected")
        except ValueError:
            logging.exception("This is fine")

    def test_lists(self):
        self.assertEqual(list(range(100)), list(range(100, 200)))


unittest.main()
