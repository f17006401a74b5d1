"""Finishing a Bazel step although the kernel kills parts of it for lack of memory.

Start at `guard.py`, which hands each call to `finishing.py`. That one asks the others:

- `victims.py` finds what was killed.
- `policy.py` chooses the next call, `targets.py` knows what that can leave out, and `calls.py` words it.
- `ledger.py` makes one result of all the calls, and `dependencies.py` holds back errors that may not count.
- `lessons.py` remembers what worked, and `messages.py` tells the user.
"""
