"""Writes random videos in Koppula's layout."""

from itertools import permutations

import numpy as np


def write_koppula_video(root, video, segment_count=3, object_ids=(2, 1), seed=0):
    """Returns each row's features by (file suffix, row name). As in the release, one temporal edge has no target."""
    rng, written, count = np.random.default_rng(seed), {}, len(object_ids)
    directory = root / "features_binary_svm_format"
    directory.mkdir(parents=True, exist_ok=True)

    def write_rows(suffix, header, rows):
        lines = [header]
        for name, prefix, width in rows:
            written[suffix, name] = values = rng.integers(2, size=width)
            lines.append(" ".join([prefix, *(f"{index}:{value}" for index, value in enumerate(values, 1))]))
        (directory / f"{video}_{suffix}.txt").write_text("\n".join(lines) + "\n")

    for k in range(1, segment_count + 1):
        rows = [*((n, f"{k + n} {n}", 180) for n in object_ids), ("person", f"{k} 1", 630)]
        rows += [((a, b), f"1 1 {a} {b}", 200) for a, b in permutations(object_ids, 2)]
        rows += [(("person", n), f"1 1 {n}", 400) for n in object_ids]
        write_rows(f"{k}", f"{count} {count * (count - 1)} {count} 12 10 {k}", rows)
        rows = [*((n, f"{k + n} {k + n + 1} {n}", 40) for n in object_ids), ("person", f"{k} {k + 1} 1", 160)]
        write_rows(f"{k}_{k + 1}", f"{count} 1 {k} {k + 1}", rows)
    return written
