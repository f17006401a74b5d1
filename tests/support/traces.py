"""Traces in Bazel's format, for lengths and faults that a real build would take too long to show."""

import gzip
import json

ID = "0b9d4c1e-0000-4000-8000-000000000001"


def event(kind, name, start, seconds=0, thread=1, **details):
    times = {"ts": round(start * 1e6), "dur": round(seconds * 1e6)}
    return {"cat": kind, "name": name, "ph": "X", **times, "pid": 1, "args": details, "tid": thread}


def action(label, start, seconds, thread=1, waited=0, is_hit=False):
    if waited:
        yield event("action resource lock", "Acquiring resources", start, waited, thread)
    if is_hit:
        yield event("remote action cache check", "check cache hit", start, seconds, thread)
    else:
        yield event("general information", "subprocess.run", start + waited, seconds, thread)
    yield event("action processing", f"Making {label}", start, waited + seconds, thread, target=label)


def on_path(label, start, seconds):
    return event("critical path component", f"action 'Making {label}'", start, seconds, 0)


def load(start, end, *, actions, cpu):
    for name, key, value, each in (
        ("action count", "action", actions, 5),
        ("CPU usage (total)", "system cpu", cpu, 1),
    ):
        for tick in range(start * each, end * each):
            yield {
                "name": name,
                "pid": 1,
                "tid": 1,
                "ph": "C",
                "ts": tick * 10**6 // each,
                "args": {key: value},
            }


def text_of(events, seconds, launch=0, invocation=ID):
    marker = "build phase marker"
    first = [event(marker, "Launch Blaze", -launch, launch), event(marker, "Initialize command", 0)]
    first.append(event(marker, "Load, analyze dependencies and build artifacts", 0))
    events = (*first, *events, event(marker, "Complete build", seconds))
    lines = ",\n".join(f"    {json.dumps(one, separators=(',', ':'), ensure_ascii=False)}" for one in events)
    return f'{{"otherData":{{"build_id":"{invocation}"}},"traceEvents":[\n{lines}\n  ]\n}}'.encode()


def write(path, events, seconds, **options):
    path.write_bytes(gzip.compress(text_of(events, seconds, **options), 1))
    return path
