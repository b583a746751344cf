"""The layout of `--help`."""

import textwrap
from typing import Any

from cyclopts.help import HelpPanel, PlainFormatter

_DESCRIPTION_COLUMN = 26


class HelpFormatter(PlainFormatter):
    """Prints help in argparse's two-column layout, from which scripts can parse the flags."""

    def __call__(self, console: Any, options: Any, panel: HelpPanel) -> None:
        """Prints one group of parameters to a Rich console."""
        if not panel.entries or panel.format == "command":  # The only subcommand is `--help`.
            return
        console.out(f"{panel.title}:", highlight=False)
        for entry in panel.entries:
            label = f"  {', '.join(entry.display_labels_with_metavar)}  ".ljust(_DESCRIPTION_COLUMN)
            segments = console.render(entry.description or "", options.update(width=10_000))
            description = "".join(segment.text for segment in segments).strip()
            if entry.default:
                description += f" [default: {entry.default}]"
            wrapper = textwrap.TextWrapper(console.width, label, " " * _DESCRIPTION_COLUMN, break_on_hyphens=False)
            console.out(wrapper.fill(description) or label, highlight=False)
        console.out()
