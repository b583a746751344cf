"""Printing of results, as tables or as JSON."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tabulate import tabulate

from hoi_jax.metrics.gains import format_bin_name
from hoi_jax.records import KINDS
from hoi_jax.report.formatting import format_score

type Columns = dict[str, dict[str, str]]  # cells by column heading, then by row name

_NON_COLUMN_KEYS = ("per_class", "std", "folds", "seeds", "interval", "seed_std", "seed_interval")
_INTERVAL_DESCRIPTIONS = {"paired": "paired by seed", "welch": "not paired, because the seeds differ (Welch)"}


def print_counts(counts_by_part: Mapping[str, Mapping[str, int]]) -> None:
    """Prints one line for each part of a prepared dataset.

    Args:
        counts_by_part: The result of `prepare_images` or `prepare_videos`.
    """
    for part, counts in counts_by_part.items():
        print(f"{part}: {', '.join(f'{count:,} {name}' for name, count in counts.items())}")


def print_scores(result: dict[str, Any], as_json: bool) -> None:
    """Prints scores and their protocol.

    Args:
        result: The result of `score` or `evaluate`, which may summarize several folds and seeds.
        as_json: Whether to print one JSON object instead of a table.
    """
    if as_json:
        print(json.dumps(result, allow_nan=False))
        return
    print(f"Protocol: {result['protocol']} (scores in percent)")
    if "seeds" in result:
        print(f"Mean ± standard deviation [95% interval of the mean] over {_format_names(result['seeds'], 'seed')}")
    elif "folds" in result:
        print(f"Mean ± standard deviation over {_format_names(result['folds'], 'fold')}")
    elif any(result.get("interval", {}).values()):
        print("[95% bootstrap interval over the images]")
    _print_coverage(result, is_averaged_over_folds="seeds" in result)
    deviations = result.get("seed_std", result.get("std", {}))
    _print_table(_collect_columns(result, deviations, result.get("seed_interval", result.get("interval", {}))))


def print_gains(comparison: dict[str, Any], as_json: bool) -> None:
    """Prints the gain of a run over a baseline.

    Args:
        comparison: The result of `compare`.
        as_json: Whether to print one JSON object instead of a table with a row for each bin or metric.
    """
    if as_json:
        print_scores(comparison, as_json)
        return
    if "bins" in comparison:
        print(f"Protocol: {comparison['protocol']} (mAP in percent, by the training samples of a class)")
        rows = {format_bin_name(row): row for row in comparison["bins"]} | {"all": comparison["all"]}
        columns = {"classes": {name: str(row["classes"]) for name, row in rows.items()}}
    else:
        print(f"Protocol: {comparison['protocol']} (scores in percent)")
        rows = {f"{kind} {metric}": row for kind in KINDS for metric, row in comparison.get(kind, {}).items()}
        columns = {}
    if comparison["runs"] + comparison["baselines"] > 2:
        print(f"Mean ± standard deviation over seeds: {comparison['runs']} against {comparison['baselines']}")
    if method := comparison["interval_method"]:
        print(f"[95% interval of the gain], {_INTERVAL_DESCRIPTIONS[method]}")
    _print_coverage(comparison, is_averaged_over_folds=True)
    for heading, key in {"baseline": "baseline", "run": "run", "gain": "gain", "gain %": "relative_gain"}.items():
        columns[heading] = {
            name: _format_cell(row[key], row.get(f"{key}_std"), row.get(f"{key}_interval"))
            for name, row in rows.items()
        }
    _print_table(columns)


def _print_coverage(result: Mapping[str, Any], is_averaged_over_folds: bool) -> None:
    if is_averaged_over_folds and "folds" in result:
        print(f"Each seed's score is its mean over {_format_names(result['folds'], 'fold')}")
    if missing_folds := result.get("missing_folds"):
        print(f"The cross-validation is incomplete. Missing folds: {', '.join(missing_folds)}")
    if missing_seeds := result.get("missing_seeds"):
        print(f"Training is incomplete. Missing seeds: {', '.join(map(str, missing_seeds))}")


def _format_names(names: Collection[str], noun: str) -> str:
    return f"{len(names)} {noun}{'s' * (len(names) != 1)}: {', '.join(names)}"


def _format_cell(score: float | None, deviation: float | None, interval: Sequence[float] | None) -> str:
    return format_score(score, deviation) + (f" [{', '.join(map(format_score, interval))}]" if interval else "")


def _collect_columns(result: Mapping[str, Any], deviations: Mapping[str, Any], intervals: Mapping[str, Any]) -> Columns:
    """Returns a column for the top-level scores, and one for each nested result."""
    scores = {key: value for key, value in result.items() if isinstance(value, int | float | None)}
    cells = {key: _format_cell(score, deviations.get(key), intervals.get(key)) for key, score in scores.items()}
    columns = {"": cells} if cells else {}
    for key, value in result.items():
        if isinstance(value, Mapping) and key not in _NON_COLUMN_KEYS:
            for heading, cells in _collect_columns(value, deviations.get(key) or {}, intervals.get(key) or {}).items():
                columns[f"{heading} {key.replace('_', ' ')}".strip()] = cells
    return columns


def _print_table(columns: Columns) -> None:
    row_names = dict.fromkeys(name for cells in columns.values() for name in cells)
    # The header is passed as a row, because tabulate pads real headers by two more spaces.
    rows = [["", *(heading or "score" for heading in columns)]]
    rows += [[name, *(cells.get(name, "-") for cells in columns.values())] for name in row_names]
    print(tabulate(rows, tablefmt="plain", disable_numparse=True, colalign=["left", *["right"] * len(columns)]))
