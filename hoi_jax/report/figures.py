"""Colors, labels and output shared by all plots. Figures bypass pyplot, so they need no display or global state."""

import base64
import io
import re
import unicodedata
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from PIL import Image

from hoi_jax.errors import InputError
from hoi_jax.io.files import open_output

# Pass this with any user-supplied text: Matplotlib would parse the text between two dollar signs as a formula.
VERBATIM: dict[str, Any] = {"parse_math": False}
LIGHT_BLUE, DARK_BLUE = "#a6bddb", "#045a8d"
# The Okabe-Ito palette, which is distinguishable with color vision deficiency.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY_BLUE = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"
TEXT_COLOR, GRAY, LIGHT_GRAY = "#1f2933", "#66727f", "#e4e7eb"
CHARACTER_INCHES = 0.08  # an upper bound on the character width of small text
_MAX_LABEL_LENGTH = 40


class Plot(Figure):
    """A figure that a notebook displays without pyplot."""

    def _repr_svg_(self) -> str:
        return render_svg(self)


def create_plot(width: float, height: float) -> tuple[Plot, Axes]:
    """Creates a figure with one set of axes, in the report's style.

    Args:
        width: The width in inches.
        height: The height in inches.

    Returns:
        The figure and its axes.
    """
    figure = Plot(figsize=(width, height), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GRAY)
    axes.tick_params(color=GRAY, labelsize=9)
    axes.grid(axis="y", color=LIGHT_GRAY)
    axes.set_axisbelow(True)
    return figure, axes


def add_legend(figure: Figure, handles: Mapping[str, Artist], **options: Any) -> None:
    """Adds a legend whose labels may be any text.

    Args:
        figure: The figure.
        handles: The artist of each label.
        **options: Arguments of `Figure.legend`.
    """
    # The labels are set afterward, because Matplotlib omits one that starts with an underscore.
    legend = figure.legend(list(handles.values()), ["-"] * len(handles), frameon=False, fontsize=9, **options)
    for text, label in zip(legend.get_texts(), handles, strict=True):
        text.set(text=truncate_label(label, 24), **VERBATIM)


def truncate_label(text: str, max_length: int = _MAX_LABEL_LENGTH) -> str:
    """Makes a one-line label. It retains both ends, because names often differ at only one.

    Args:
        text: Any text.
        max_length: The maximum number of characters.

    Returns:
        The text with spaces for unprintable characters and, if it is too long, an ellipsis in the middle.
    """
    text = re.sub(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]", " ", text)
    return text if len(text) <= max_length else f"{text[: max_length // 2 - 1]}…{text[-(max_length // 2) :]}"


def compute_text_width(text: str) -> int:
    """Estimates the width of a label.

    Args:
        text: The label.

    Returns:
        The width in Latin characters. A wide East Asian character counts as two.
    """
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


def render_svg(figure: Figure) -> str:
    """Renders a figure for embedding in HTML.

    Args:
        figure: The figure.

    Returns:
        An `<svg>` element. Its text is not converted to paths, so the viewer's fonts can draw any script.
    """
    buffer = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "hoi_jax"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(buffer, format="svg", dpi=150, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    svg = buffer.getvalue()
    # Matplotlib embeds every image as PNG, which for a photo is ten times the size of JPEG.
    return re.sub(r'data:image/png;base64,([^"]+)(?=" id="photo")', _convert_to_jpeg, svg[svg.index("<svg") :])


def _convert_to_jpeg(png_match: re.Match[str]) -> str:
    buffer = io.BytesIO()
    Image.open(io.BytesIO(base64.b64decode(png_match[1]))).convert("RGB").save(buffer, "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def make_file_stem(number: int, name: str) -> str:
    """Makes a portable file name, without a suffix.

    Args:
        number: A prefix that distinguishes names which differ only in the replaced characters.
        name: Any text.

    Returns:
        A stem such as `003_dining_table`.
    """
    return f"{number:03d}_{re.sub(r'[^a-zA-Z0-9]+', '_', name)[:_MAX_LABEL_LENGTH]}".rstrip("_")


def get_figure_format(path: Path) -> str:
    """Returns the image format of a file.

    Args:
        path: The file, which need not exist.

    Returns:
        The lowercase suffix, such as "png".

    Raises:
        InputError: Matplotlib cannot write the format.
    """
    file_format = path.suffix.lower().removeprefix(".")
    if file_format not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"{path}: unsupported image format. Use a suffix such as .png, .svg or .pdf.")
    return file_format


def save_figure(figure: Figure, path: Path) -> None:
    """Writes a figure to a file.

    Args:
        figure: The figure.
        path: The file, whose suffix selects the format.
    """
    buffer = io.BytesIO()
    figure.savefig(buffer, format=get_figure_format(path))
    with open_output(path) as file:
        file.write(buffer.getvalue())
