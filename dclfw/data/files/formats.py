"""The file formats that are read, by their endings in lowercase.

To add a format of images:

- If Pillow opens it, add its ending to ``PICTURES``. Nothing else is needed.
- Otherwise add its ending to ``ARRAYS``, write a reader like ``tiff.py``, and enter that in ``arrays.READERS``.
"""

JPEG = (".jpg", ".jpeg", ".jfif", ".mpo")
TIFF = (".tif", ".tiff")

PICTURES = frozenset({*JPEG, *TIFF, ".png", ".bmp", ".gif", ".webp", ".avif", ".ppm", ".pgm"})
"""The formats that Pillow opens."""
ARRAYS = frozenset({".npy"})
"""The formats that only a reader in ``arrays.READERS`` opens."""
IMAGES = PICTURES | ARRAYS

SHARD = ".tar"
LISTED = IMAGES | {SHARD}
"""The files that a listing takes for a data set's images."""

VIDEOS = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".mts", ".m2ts", ".flv", ".ogv")


def is_listed(name: str) -> bool:
    """Tell whether a file's name is that of an image or a shard."""
    return name[name.rfind(".") :].lower() in LISTED


def is_shard(name: str) -> bool:
    """Tell whether a file's name is that of a tar shard."""
    return name.lower().endswith(SHARD)


def is_parquet(name: str) -> bool:
    """Tell whether a file's name is that of a Parquet table."""
    return name.lower().endswith(".parquet")


def is_tiff(name: str) -> bool:
    """Tell whether a file's name is that of a TIFF."""
    return name.lower().endswith(TIFF)


def may_have_parts(name: str) -> bool:
    """Tell whether a file's format can hold a stack, and can be read in windows."""
    return name.lower().endswith((*TIFF, *ARRAYS))


def is_video(name: str) -> bool:
    """Tell whether a file's name is that of a video."""
    return name.lower().endswith(VIDEOS)


def is_lossy(name: str) -> bool:
    """Tell whether a file's name is that of a JPEG, whose compression blurs the values of a mask."""
    return name.lower().endswith(JPEG)
