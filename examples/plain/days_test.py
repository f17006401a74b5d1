import calendar
import subprocess
import unittest


def days(year):
    return int(subprocess.check_output(["./days", str(year)]))


class DaysTest(unittest.TestCase):
    def test_agrees_with_python(self):
        for year in (1900, 2000, 2023, 2024):
            self.assertEqual(days(year), 366 if calendar.isleap(year) else 365, year)


if __name__ == "__main__":
    unittest.main()
