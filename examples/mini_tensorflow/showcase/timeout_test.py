import time
import unittest


class TimeoutTest(unittest.TestCase):
    def test_waits_for_a_worker(self):
        print("Waiting for a worker that never starts", flush=True)
        time.sleep(3600)
