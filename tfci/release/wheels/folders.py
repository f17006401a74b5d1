"""Adding up the sizes of a wheel's files by folder."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tfci.util.findings import Row, total_size


def by_folder(files: Sequence[Row], *, share: float = 1 / 3, most_depth: int = 4) -> list[Row]:
    """Return totals that do not overlap: `a/b/` is all below that folder, and `a/*` the files directly in it.

    A folder with over `share` of the bytes is split, since most wheels have one top folder.
    """
    heavy = share * sum(abs(size) for _, size in files)

    def split(prefix: str, rows: Sequence[Row], depth: int) -> Iterator[Row]:
        groups: dict[str, list[Row]] = defaultdict(list)
        for row in rows:
            end = row[0].find("/", len(prefix))
            groups[row[0][: end + 1] if end >= 0 else prefix + "*"].append(row)
        for label, group in groups.items():
            if label.endswith("/") and depth < most_depth and sum(abs(size) for _, size in group) > heavy:
                yield from split(label, group, depth + 1)
            else:
                yield label, total_size(group)

    return [row for row in split("", files, 1) if row[1]]
