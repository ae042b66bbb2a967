"""ImageNet, or any other folder of images."""

from pathlib import Path
from typing import Any

from dclfw.data.folder import folder_splits
from dclfw.data.source import Splits
from dclfw.datamodules.base import DenseDataModule
from dclfw.errors import UserError


class FolderData(DenseDataModule):
    """Images in a flat or nested folder, with or without ``train`` and ``val``, and with or without masks.

    Args:
        root: The folder. Masks are found beside the images: ``images/<split>/x.jpg`` has ``masks/<split>/x.png``.
        ignore_index: The mask value that marks unlabelled pixels.
        monitor_root: Another folder, with masks, to compute all diagnostics on. It gives alpha to an ImageNet run.
    """

    def __init__(
        self, root: str | None = None, ignore_index: int | None = 255, monitor_root: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if not root:
            raise UserError("This recipe needs images. Give their folder as --data.root DIR.")
        self.root, self.ignore_index = Path(root).expanduser(), ignore_index
        self.monitor_root = Path(monitor_root).expanduser() if monitor_root else None

    def splits(self) -> Splits:
        return folder_splits(self.root, self.ignore_index, 0 if self.monitor_root else self.monitor_size, self.seed)

    def monitor_splits(self) -> Splits:
        if self.monitor_root is None:
            return self.sources
        if not self.monitor_root.is_dir():
            raise UserError(f"--data.monitor_root {self.monitor_root} does not exist.")
        splits = folder_splits(self.monitor_root, self.ignore_index, self.monitor_size, self.seed)
        if not splits.val.labelled:
            raise UserError(
                f"--data.monitor_root {self.monitor_root} has no masks. "
                "It needs images/<split>/x.jpg with masks/<split>/x.png."
            )
        return splits
