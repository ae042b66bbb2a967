"""Finding the image that a labelling tool means by a path from another machine."""

import re
from collections import defaultdict
from collections.abc import Iterable
from urllib.parse import unquote

_UPLOAD_MARK = re.compile(r"^[0-9a-f]{8}(-|__)")  # which Label Studio puts before a file's name
_SEPARATORS = re.compile(r"[\\/]|\?d=")


class WrittenPaths:
    """Some images, by their paths from one folder."""

    def __init__(self, images: Iterable[str]) -> None:
        self._by_name = defaultdict(list)
        for image in images:
            self._by_name[_plain(image.rpartition("/")[2])].append(image)

    def find(self, written: str) -> str | None:
        r"""Return the one image whose path ends most like ``written``, such as ``..\media\upload\4\a.jpg`` or a URL."""
        for text in (written.strip(), unquote(written.strip())):
            names = _SEPARATORS.split(text)
            name = names[-1] if _plain(names[-1]) in self._by_name else names[-1].partition("?")[0]
            likeness = {image: _likeness(image, [*names[:-1], name]) for image in self._by_name.get(_plain(name), ())}
            best = [image for image, own in likeness.items() if own == max(likeness.values())]
            if len(best) == 1:
                return best[0]
        return None


def _plain(name: str) -> str:
    """Return a file's name as it is before an upload and after it."""
    return _UPLOAD_MARK.sub("", name.casefold()).replace(" ", "_")


def _likeness(image: str, written: list[str]) -> int:
    """Return in how many of their last names two paths agree."""
    pairs = zip(reversed(image.split("/")), reversed(written), strict=False)
    agreements = [own.casefold() == other.casefold() for own, other in pairs]
    return [*agreements, False].index(False)
