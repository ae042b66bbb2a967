"""``dclfw suggest``: the images to label first."""

from collections.abc import Sequence
from pathlib import Path

import torch

from dclfw.base.devices import device_of, full_precision
from dclfw.base.errors import UserError, log
from dclfw.config.registry import load_plugins
from dclfw.config.request import Overrides, PathLike, Request
from dclfw.data.files import parts
from dclfw.data.files.skipped import KEY as SKIPPED
from dclfw.data.files.skipped import Skipped
from dclfw.engine.arguments import only_options, split_folder
from dclfw.engine.inference.suggestions import Candidates
from dclfw.engine.results import Result
from dclfw.engine.run_dir import RunDir
from dclfw.engine.scope import job
from dclfw.options.commands import SuggestOptions
from dclfw.pictures.canvas import save
from dclfw.pictures.contact_sheet import ranked_sheet, tile_of
from dclfw.prediction.saved import SavedHead
from dclfw.reports.formatting import printable
from dclfw.segmentation.stored import head_of
from dclfw.weights.load import load_encoder

_MOST_SHOWN = 60


@job()
@full_precision()
def suggest(
    root: PathLike | None = None,
    overrides: Overrides = None,
    run_dir: PathLike | None = None,
    *,
    count: int | None = None,
) -> Result:
    """Name the images to label first, or next if some have masks, so that they cover the set's clusters of patches.

    Args:
        root: The folder. Of splits, only ``train`` is chosen from.
        overrides: The ``data`` settings and the command's other flags, such as "model".
        run_dir: Where the contact sheet is written.
        count: How many images to name. By default, 12.
    """
    request = Request.of((), overrides, run_dir=run_dir, count=count, **{"data.root": root})
    load_plugins(request.plugins)
    folder, rest = split_folder(request)
    options = only_options(rest, SuggestOptions, "suggest")
    if folder.root is None:
        raise UserError("suggest needs images. Give their folder, as in `dclfw suggest DIR`.")
    candidates = Candidates(folder, options.images)
    candidates.check(options.count)

    device = device_of(options.accelerator)
    run = None if options.run is None else _head_of_run(options.run, device)
    loaded = load_encoder(options.model, quiet=True)
    log.info("Loaded %s.", loaded.description)
    encoder = loaded.encoder.to(device)
    candidates.read_for(encoder)
    skipped = Skipped()
    looked_at = len(candidates.labelled) + len(candidates.open)
    chosen = candidates.choose(encoder, options.count, options.seed, skipped, run)
    skipped.check(looked_at, options.max_unreadable)

    directory = RunDir(options.run_dir, "suggest")
    with directory.owned():
        sheet = _draw_sheet(candidates, chosen[:_MOST_SHOWN], directory.path)
    paths = [str(candidates.source.path(index)) for index in chosen]
    details = {
        "images": paths,
        "labelled": len(candidates.labelled),
        "model": loaded.description,
        "contact_sheet": str(sheet),
        SKIPPED: len(skipped.reasons),
    }
    when = f"next, after the {len(candidates.labelled)} that have masks" if candidates.labelled else "first"
    summary = [f"Label these {when}. The best comes first.", *map(printable, paths), f"The contact sheet is {sheet}"]
    return Result(directory.path, {}, details, summary)


def _head_of_run(run: str, device: torch.device) -> SavedHead:
    loaded = load_encoder(run)
    loaded.encoder.to(device)
    head = head_of(loaded)
    if head is None:
        raise UserError(f"{run} has no decoder to be unsure with. Give a run of `segment` as --run, or any as --model.")
    return head


def _draw_sheet(candidates: Candidates, chosen: Sequence[int], directory: Path) -> Path:
    source = candidates.source
    tiles = [tile_of(printable(parts.title_of(source.path(index))), source.image(index)) for index in chosen]
    return save(ranked_sheet(tiles), directory / "contact_sheet.png")
