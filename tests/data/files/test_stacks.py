"""Each plane of a stack is an image."""

import tracemalloc
import uuid
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from dclfw import FolderData, NearbyFrame, UserError, runs
from dclfw.data.files.decode import read_raster
from dclfw.data.related import related_groups
from input_kinds import imagej_stack, made, truth


def numbers(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 255, shape, np.uint8)


def source_of(**options):
    return FolderData("set", **options).images.layout.images("train")


def rasters(**options):
    source = source_of(**options)
    return np.stack([read_raster(source.path(index)).numbers for index in range(len(source))])


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize(
    ("kind", "axes"),
    [
        *(("imagej", axes) for axes in ("ZYX", "TYX", "CYX", "TZCYX", "ZYXS")),
        *(("ome", axes) for axes in ("ZYX", "CZYX", "ZCTYX", "TYXS")),
        *(("shaped", axes) for axes in ("ZYX", "TCYX", "YXC")),
    ],
)
def test_channels_are_what_the_file_calls_channels(kind, axes, compression):
    lengths = {"T": 2, "Z": 6, "C": 5, "S": 3, "Y": 20, "X": 24}
    stack = numbers(*(lengths[axis] for axis in axes))
    options = {"photometric": "rgb" if "S" in axes else "minisblack", "compression": compression, kind: True}
    tifffile.imwrite(made("set/a.tif"), stack, metadata={"axes": axes}, **options)
    counted, bands = ([axis for axis in axes if axis in own] for own in ("TZ", "CS"))
    expected = np.einsum(f"{axes}->{''.join(counted + bands)}YX", stack)
    assert np.array_equal(rasters(), expected.reshape(-1, lengths[bands[0]] if bands else 1, 20, 24))


def test_pages_of_any_size_and_kind_are_images_but_a_pyramids_levels_are_not():
    first, second = numbers(20, 24, 3), numbers(30, 16)
    cmyk = Image.fromarray(first[::-1]).convert("CMYK")
    Image.fromarray(first).save(made("set/a.tif"), save_all=True, append_images=[Image.fromarray(second), cmyk])
    with tifffile.TiffWriter("set/b.tif") as file:
        file.write(first, metadata=None)
        file.write(first[::2, ::2], subfiletype=1, metadata=None)
    source = source_of()
    found = [source.image(index).movedim(0, -1).numpy() for index in range(len(source))]
    expected = [first, np.dstack([second] * 3), first[::-1], first]
    assert all(np.array_equal(*pair) for pair in zip(found, expected, strict=True))


def test_pages_that_nothing_explains_are_refused_with_both_flags():
    stack = numbers(6, 20, 24)
    tifffile.imwrite(made("set/images/a.tif"), stack)
    with pytest.raises(UserError, match=r"has 6 pages.*--data\.pages channels or --data\.pages images"):
        source_of()
    assert np.array_equal(rasters(pages="channels"), stack[None])
    assert np.array_equal(rasters(channels=6), stack[None])
    assert np.array_equal(rasters(pages="images"), stack[:, None])
    tifffile.imwrite(made("set/masks/a.tif"), stack[0] // 128)
    assert len(source_of()) == 1
    tifffile.imwrite("set/masks/a.tif", stack // 128)
    assert np.array_equal(source_of().labels(4), stack[4] // 128)


def test_stacks_of_unequal_depth_are_no_channels():
    for depth in (5, 70):
        tifffile.imwrite(made(f"set/{depth}.tif"), numbers(depth, 20, 24))
    assert len(source_of()) == 75


def test_a_mask_stack_of_another_depth_is_refused():
    imagej_stack()
    tifffile.imwrite("set/masks/well1.tif", truth(0))
    with pytest.raises(UserError, match=r"well1\.tif has 1 plane\(s\), but .* has 4"):
        source_of()


@pytest.mark.parametrize(("axis", "expected"), [("T", [[1, 1], [2, 2]]), ("C", [[1, 2], [1, 2]])])
def test_an_ome_set_in_several_files_gives_each_image_once(axis, expected):
    ids = [f"urn:uuid:{uuid.uuid4()}" for _ in range(2)]
    places = "".join(
        f'<TiffData First{axis}="{place}" IFD="0" PlaneCount="2">'
        f'<UUID FileName="{place}.ome.tif">{own}</UUID></TiffData>'
        for place, own in enumerate(ids)
    )
    order = "XYCZT" if axis == "T" else "XYTZC"
    pixels = f'<Pixels DimensionOrder="{order}" Type="uint8" SizeX="24" SizeY="20" SizeC="2" SizeZ="1" SizeT="2">'
    for place, own in enumerate(ids):
        xml = (
            f'<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="{own}">'
            f'<Image ID="Image:0">{pixels}<Channel SamplesPerPixel="1"/>{places}</Pixels></Image></OME>'
        )
        planes = np.full((2, 20, 24), place + 1, np.uint8)
        tifffile.imwrite(made(f"set/{place}.ome.tif"), planes, description=xml, metadata=None, photometric=1)
    assert rasters()[:, :, 0, 0].tolist() == expected


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_reading_a_plane_does_not_read_the_stack(compression):
    stack = np.zeros((100, 2, 256, 256), np.uint16)
    tifffile.imwrite(made("set/a.tif"), stack, imagej=True, metadata={"axes": "TCYX"}, compression=compression)
    source = source_of()
    tracemalloc.start()
    plane = read_raster(source.path(70)).numbers
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 * plane.nbytes


def test_a_stack_is_a_clip():
    for number in range(4):
        tifffile.imwrite(made(f"set/{number}.tif"), numbers(5, 20, 24, seed=number), metadata={"axes": "ZYX"})
    source = source_of()
    assert related_groups(source).tolist() == np.arange(4).repeat(5).tolist()
    assert NearbyFrame(1).among(source).table[4:7].tolist() == [[3, -1], [-1, 6], [5, 7]]
    train, val = FolderData("set").sources
    assert {val.path(index).parent for index in range(len(val))}.isdisjoint(
        train.path(index).parent for index in range(len(train))
    )


def test_a_side_map_follows_its_stack():
    imagej_stack()
    depths = numbers(2, 4, 24, 32).astype("f4")
    for half in range(2):
        tifffile.imwrite(made(f"depth/well{half}.tif"), depths[half], photometric="minisblack")
    data = FolderData("set", maps={"depth": "depth"})
    source = data.images.layout.images("train")
    assert np.array_equal(data.side_maps(source)["depth"](source, 6), depths[1, 2:3])


def test_each_plane_gets_results_and_the_masks_are_a_stack_again():
    imagej_stack()
    runs.predict("untrained:resnet10t", {"data.root": "set", "scale": 1}, images="set/images/well1.tif", out="out")
    with tifffile.TiffFile("out/stacks/well1.tif") as file:
        assert file.series[0].axes == "ZYX"
        masks = file.asarray()
    assert np.array_equal(masks[2], Image.open("out/masks/well1/z0002.png"))
    assert (masks == np.stack([truth(number) for number in range(4, 8)])).mean() > 0.9
    runs.embed("untrained:resnet10t", images="set/images", out="features")
    assert len(np.load("features/pooled.npy")) == len(list(Path("features/dense").glob("well?/z*.npy"))) == 8


def test_a_long_stack_of_narrow_planes_is_not_taken_for_channels():
    tifffile.imwrite(made("set/a.tif"), stack := numbers(40, 30, 20))
    with pytest.raises(UserError, match="has 40 pages"):
        source_of()
    assert np.array_equal(rasters(pages="images"), stack[:, None])
    assert np.array_equal(rasters(channels=20), np.moveaxis(stack, -1, 0)[None])


def test_volumes_that_are_named_for_their_splits_are_kept_apart():
    for name, seed in (("train-volume", 0), ("test-volume", 1)):
        tifffile.imwrite(made(f"set/{name}.tif"), numbers(6, 20, 24, seed=seed), metadata={"axes": "ZYX"})
    tifffile.imwrite("set/train-labels.tif", np.tri(20, 24, dtype="u1")[None].repeat(6, 0), metadata={"axes": "ZYX"})
    for named in ({}, {"train_images": "train-volume.tif", "train_masks": "train-labels.tif"}):
        source = source_of(**named)
        assert (len(source), source.path(0).parent.name, source.labelled) == (6, "train-volume.tif", True)
