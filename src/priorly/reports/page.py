"""`report`: one self-contained HTML page for any result."""

import base64
import io
import warnings
from importlib import resources
from typing import Any

import jinja2
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from priorly.frames.saving import PathLike, check_page_name, replacing
from priorly.reports.panels import Panel
from priorly.reports.pictures import as_result, panels

_WIDE, _NARROW = (8.6, 170), (3.9, 200)  # inches and dots per inch; a phone gets its own drawing, with legible text


def report(result: Any, path: PathLike, title: str | None = None) -> None:
    """Write a page with the result's summary, concerns and pictures. It loads nothing from elsewhere."""
    result = as_result(result)
    check_page_name(path)
    page = _render(result, title)
    with replacing(path) as file:
        file.write(page)


def _render(result: Any, title: str | None) -> bytes:
    figures = [(panel.title, _image(panel, *_WIDE), _image(panel, *_NARROW)) for panel in panels(result)]
    source = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(source)
    return template.render(title=title, summary=result.summary(), figures=figures).encode(errors="replace")


def _image(panel: Panel, width: float, dpi: int) -> str:
    figure = Figure((width, min(width, 5.5) if panel.tall else 2.8), dpi, layout="constrained")
    canvas, file = FigureCanvasAgg(figure), io.BytesIO()
    panel.draw_on(figure.add_subplot())
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the caption has the name in the reader's own fonts
        canvas.draw()
    pixels = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    pixels.quantize(64, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(file, "png")  # a third of the size
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
