"""Finishing a Bazel step although the kernel kills parts of it for lack of memory.

Start at `guard.py`. `victims.py` finds what was killed, `policy.py` chooses the next call and `calls.py`
words it, `ledger.py` makes one result of all the calls, and `finishing.py` joins those four.
"""
