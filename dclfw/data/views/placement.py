"""The interface for a part that places an image's views with regard to its content."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dclfw.core.types import View
from dclfw.data.source import ImageSource
from dclfw.data.views.crop import Window


class Placement:
    """Decides where the views after the first lie, and what they carry. By default, their crops alone decide."""

    def for_source(self, source: ImageSource) -> "Placement":
        """Return the placement for these images, with whatever it needs to know of them."""
        return self

    def place(
        self, rng: np.random.Generator, index: int, first: Window, crop: Callable[[], Window], size: tuple[int, int]
    ) -> tuple[Window, Any]:
        """Draw a view of image ``index`` with ``crop``. Return its window, and a note for :meth:`annotate`."""
        return crop(), None

    def annotate(self, views: list[View], notes: Sequence[Any]) -> list[View]:
        """Return one image's views with what the ``notes`` add. Each view after the first has one note."""
        return views

    def finish(self, view: View) -> View:
        """Return a batch's view with any last change applied, on the training device and after the color changes."""
        return view
