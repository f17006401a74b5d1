"""Taking up an earlier run again: `run --failed` and `--from`, and the start of a triage or a bisection.

`failed.py` tells the story. `lookup.py` gathers the runs, `open_failures.py` works out what they left open,
with `lineage.py`, and `restoring.py` turns a stored invocation back into a request.
"""
