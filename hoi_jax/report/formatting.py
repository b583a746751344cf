"""Formatting of scores for tables. It imports no plotting library, so that the command line can use it."""


def format_score(score: float | None, deviation: float | None = None) -> str:
    """Formats a score with two decimals.

    Args:
        score: The score, or None if it is undefined.
        deviation: Its standard deviation, if any.

    Returns:
        Text such as "12.30" or "12.30 ± 0.45", or "-" for an undefined score.
    """
    if score is None:
        return "-"
    return f"{score:.2f}" if deviation is None else f"{score:.2f} ± {deviation:.2f}"
