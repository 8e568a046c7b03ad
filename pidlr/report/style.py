"""Figure styling and encoding."""

import io
import warnings
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from pidlr.models.registry import PROPOSED_MODELS
from pidlr.runtime.files import atomic_write

ACCENT_COLOUR = "#b4432b"
DEFAULT_COLOUR = "#3b6ea5"
TARGET_COLOUR = "#2e7d4f"

matplotlib.rcParams.update(
    {
        "text.parse_math": False,  # a $ in a title must not start math mode
        "font.size": 9,
        "axes.titlesize": 10,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "figure.constrained_layout.use": True,
        "savefig.dpi": 150,
        "pdf.fonttype": 42,
    }
)


def get_model_colour(model: str) -> str:
    """Return the accent colour if `model` is a proposed model, or else the default colour."""
    return ACCENT_COLOUR if model in PROPOSED_MODELS else DEFAULT_COLOUR


def encode_figure(figure: Figure, file_format: str) -> bytes:
    """Return `figure` encoded in `file_format`, such as `png`."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # it is drawn as a box
        figure.savefig(buffer, format=file_format)
    return buffer.getvalue()


def save_figure(figure: Figure, stem: Path) -> None:
    """Write `figure` atomically to `<stem>.pdf` and `<stem>.png`."""
    for file_format in ("pdf", "png"):
        with atomic_write(stem.with_name(f"{stem.name}.{file_format}")) as temporary_path:
            temporary_path.write_bytes(encode_figure(figure, file_format))
