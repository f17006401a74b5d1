#!/usr/bin/python3
"""Stands in for Bazel's coverage tools, which it would download: merges line counts into one LCOV file.

It reads gcov's JSON from one test (--coverage_dir), or the LCOV files of all tests (--reports_file).
"""

import argparse
import gzip
import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

# A source file, a line, and how often that line ran.
Count = tuple[str, int, int]


def from_gcov(folder: Path, sources: list[str]) -> Iterator[Count]:
    for path in folder.rglob("*.gcov.json.gz"):
        for file in json.loads(gzip.decompress(path.read_bytes()))["files"]:
            if file["file"] in sources:
                yield from ((file["file"], line["line_number"], line["count"]) for line in file["lines"])


def from_lcov(reports: list[str]) -> Iterator[Count]:
    for report in reports:
        source = ""
        for line in Path(report).read_text().splitlines():
            key, _, value = line.partition(":")
            if key == "SF":
                source = value
            elif key == "DA":
                number, count = value.split(",")[:2]
                yield source, int(number), int(count)


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in ("--coverage_dir", "--source_file_manifest", "--reports_file", "--output_file"):
        parser.add_argument(name, type=Path)
    options, _ = parser.parse_known_args()
    if options.reports_file:
        counts = from_lcov(options.reports_file.read_text().splitlines())
    else:
        counts = from_gcov(options.coverage_dir, options.source_file_manifest.read_text().splitlines())

    merged: dict[str, Counter[int]] = defaultdict(Counter)
    for source, number, count in counts:
        merged[source][number] += count
    with options.output_file.open("w") as output:
        for source, lines in sorted(merged.items()):
            output.write(f"SF:{source}\n")
            output.writelines(f"DA:{number},{count}\n" for number, count in sorted(lines.items()))
            output.write(f"LH:{sum(map(bool, lines.values()))}\nLF:{len(lines)}\nend_of_record\n")


if __name__ == "__main__":
    main()
