"""One small labelled set, as each of the tools and libraries writes it.

A writer puts the set into ``set``. Its images, in the order of their names, have the classes of ``truth``.
"""

import io
import json
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import rasterio
import tifffile
from PIL import Image, ImageFilter

COUNT = 8
HEIGHT, WIDTH = 48, 64
NAMES = {0: "background", 1: "mildew", 2: "rust"}
COLORS = np.array([(60, 120, 60), (200, 60, 50), (50, 70, 210)])
PLACE = {"crs": "EPSG:32640", "transform": rasterio.Affine(10, 0, 300000, 0, -10, 2800000)}


def boxes(number):
    """The class, left, top, right and bottom of an image's two things, which do not touch."""
    x, y, u, v = 2 * np.random.default_rng(number).integers(1, (6, 12, 6, 12))
    return [(1, int(x), int(y), int(x) + 18, int(y) + 20), (2, 32 + int(u), int(v), 50 + int(u), int(v) + 22)]


def truth(number):
    labels = np.zeros((HEIGHT, WIDTH), np.uint8)
    for own, left, top, right, bottom in boxes(number):
        labels[top:bottom, left:right] = own
    return labels


def picture(number):
    rng = np.random.default_rng(number)
    texture = rng.normal(0, 14, (HEIGHT // 4, WIDTH // 4, 3)).repeat(4, axis=0).repeat(4, axis=1)
    return (COLORS[truth(number)] + texture).clip(0, 255).astype(np.uint8)


def made(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return Path(path)


def save(path, pixels, **options):
    Image.fromarray(np.asarray(pixels)).save(made(path), **options)


def save_images(pattern="set/images/leaf{}.png"):
    for number in range(COUNT):
        save(pattern.format(number), picture(number))


def write_raster(path, bands, **options):
    count, height, width = bands.shape
    with rasterio.open(made(path), "w", "GTiff", width, height, count, dtype=bands.dtype, **PLACE, **options) as file:
        file.write(bands)


def _stacks(write_images, write_masks):
    for half in range(2):
        numbers = range(4 * half, 4 * half + 4)
        write_images(made(f"set/images/well{half}.tif"), np.stack([picture(number) for number in numbers]))
        write_masks(made(f"set/masks/well{half}.tif"), np.stack([truth(number) for number in numbers]))


def imagej_stack():
    def write(path, planes):
        tifffile.imwrite(path, 16 * np.moveaxis(planes, -1, 1).astype("u2"), imagej=True, metadata={"axes": "ZCYX"})

    _stacks(write, lambda path, planes: tifffile.imwrite(path, planes, imagej=True, metadata={"axes": "ZYX"}))


def ome_stack():
    def write(path, planes):
        channels = np.moveaxis(planes, -1, 0)[:2]
        tifffile.imwrite(path, channels, ome=True, metadata={"axes": "CTYX"}, compression="zlib", photometric=1)

    _stacks(write, lambda path, planes: tifffile.imwrite(path, planes, photometric="minisblack"))


def pages():
    def write(path, planes):
        first, *others = map(Image.fromarray, planes)
        first.save(path, save_all=True, append_images=others)

    _stacks(write, write)


def infrared():
    for number in range(COUNT):
        bands = np.concatenate([np.moveaxis(picture(number), -1, 0), 100 * truth(number)[None]])
        write_raster(f"set/images/{number}.tif", bands, photometric="RGB", alpha="UNSPECIFIED")
        write_raster(f"set/masks/{number}.tif", truth(number)[None])


def folder_per_class():
    save_images()
    for number in range(COUNT):
        for own in (1, 2):
            save(f"set/masks/{NAMES[own]}/leaf{number}.png", np.uint8(255 * (truth(number) == own)))


def file_per_class():
    save_images()
    for number in range(COUNT):
        for own in (1, 2):
            save(f"set/labels/leaf{number}_{NAMES[own]}.png", truth(number) == own)


def folder_per_image():
    save_images("set/case{0}/images/case{0}.png")
    for number in range(COUNT):
        for own in (1, 2):
            save(f"set/case{number}/masks/{NAMES[own]}.png", np.uint8(truth(number) == own))


def channel_per_class():
    save_images()
    for number in range(COUNT):
        np.save(made(f"set/masks/leaf{number}.npy"), np.eye(3, dtype=bool)[truth(number)])


def band_per_class():
    save_images()
    for number in range(COUNT):
        write_raster(f"set/masks/leaf{number}.tif", np.uint8([255 * (truth(number) == own) for own in (1, 2)]))
    made("set/classes.txt").write_text("mildew\nrust\n")


def half_size():
    save_images()
    for number in range(COUNT):
        save(f"set/masks/leaf{number}.png", truth(number)[::2, ::2])


def before_rotation():
    for number in range(COUNT):
        orientation, turns = [(6, 1), (8, 3), (3, 2), (1, 0)][number % 4]
        exif = Image.Exif()
        exif[274] = orientation
        save(f"set/images/leaf{number}.jpg", np.rot90(picture(number), turns), exif=exif)
        save(f"set/masks/leaf{number}.png", np.rot90(truth(number), turns))


def smoothed():
    save_images()
    for number in range(COUNT):
        sharp = Image.fromarray(np.uint8(255 * (truth(number) > 0)))
        save(f"set/masks/leaf{number}.png", sharp.filter(ImageFilter.GaussianBlur(1)))


def numbered_objects():
    """Each thing is cut into squares, which have a number each."""
    save_images()
    rows, cols = np.mgrid[:HEIGHT, :WIDTH] // 7
    for number in range(COUNT):
        squares = (truth(number) > 0) * (1 + rows * WIDTH + cols)
        save(f"set/masks/leaf{number}.tif", np.uint16(np.unique(squares, return_inverse=True)[1]))


def labelme():
    save_images("set/leaf{}.jpg")
    for number in range(COUNT):
        (_, *first), (_, left, top, right, bottom) = boxes(number)
        corners = [[left, top], [right - 1, top], [right - 1, bottom - 1], [left, bottom - 1]]
        shapes = [
            {"label": "mildew", "shape_type": "rectangle", "points": [[first[2] - 1, first[3] - 1], first[:2]]},
            {"label": "rust", "shape_type": "polygon", "points": corners},
        ]
        content = {"shapes": shapes, "imagePath": f"..\\leaf{number}.jpg", "imageHeight": HEIGHT, "imageWidth": WIDTH}
        Path(f"set/leaf{number}.json").write_text(json.dumps(content))


def _outline(left, top, right, bottom, inset=0.0):
    corners = np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
    return (corners + inset * np.array([(1, 1), (-1, 1), (-1, -1), (1, -1)])) / (WIDTH, HEIGHT)


def yolo():
    save_images("set/train/images/leaf{}.jpg")
    Path("set/data.yaml").write_text("train: ../train/images\nnc: 2\nnames: ['mildew', 'rust']\n")
    for number in range(COUNT):
        lines = [" ".join(map(str, [own - 1, *_outline(*box, 0.5).ravel()])) for own, *box in boxes(number)]
        made(f"set/train/labels/leaf{number}.txt").write_text("\r\n".join(lines))


def label_studio_coco():
    save_images("set/images/0a1b2c3{0}-leaf {0}.jpg")
    content = {"images": [], "annotations": [], "categories": [{"id": 0, "name": "mildew"}, {"id": 1, "name": "rust"}]}
    for number in range(COUNT):
        folder = ["..\\..\\media\\upload\\4\\", "/data/local-files/?d=leaves/", "s3://bucket/", "images/"][number % 4]
        name = f"{folder}0a1b2c3{number}-leaf%20{number}.jpg"
        content["images"].append({"id": number, "width": WIDTH, "height": HEIGHT, "file_name": name})
        for own, *box in boxes(number):
            outline = (_outline(*box) * (WIDTH, HEIGHT)).ravel().tolist()
            entry = {"image_id": number, "category_id": own - 1, "segmentation": [outline], "bbox": [*box[:2], 18, 20]}
            content["annotations"].append(entry)
    Path("set/result.json").write_text(json.dumps(content))


def packed_stroke(is_on):
    """Label Studio's runs of RGBA: long ones repeat a value, and short ones list theirs."""
    values = np.repeat(255 * is_on.ravel(), 4)
    bits = f"{len(values):032b}{7:05b}" + "".join(f"{width - 1:04b}" for width in (3, 4, 8, 16))
    for run in np.split(values, np.flatnonzero(np.diff(values)) + 1):
        bits += f"000{1:03b}" + 2 * f"{run[0]:08b}" + f"111{len(run) - 3:016b}{run[0]:08b}"
    return np.packbits([int(bit) for bit in bits]).tolist()


def label_studio_json():
    save_images("set/leaf{}.jpg")
    tasks = []
    for number in range(COUNT):
        size = {"original_width": WIDTH, "original_height": HEIGHT}
        stroke = {"format": "rle", "rle": packed_stroke(truth(number) == 1), "brushlabels": ["mildew"]}
        polygon = {"points": (100 * _outline(*boxes(number)[1][1:], 0.5)).tolist(), "polygonlabels": ["rust"]}
        result = [{"id": "a", "value": stroke, **size}, {"id": "b", "value": polygon, **size}]
        data = {"image": f"/data/upload/1/8f3e2a1{number}-leaf{number}.jpg"}
        tasks.append({"id": 20 + number, "data": data, "annotations": [{"result": []}, {"result": result}]})
    Path("set/project-1-at-2026-01-01.json").write_text(json.dumps(tasks))


def label_studio_brushes():
    save_images()
    rows = ["annotation_id,id,image"]
    for number in range(COUNT):
        rows.append(f"{number},{40 - number},/data/upload/1/8f3e2a1{number}-leaf{number}.png")
        for own in (1, 2):
            name = f"task-{40 - number}-annotation-{number}-by-1-tag-{NAMES[own]}-0.png"
            save(f"set/project-1/{name}", np.uint8(255 * (truth(number) == own)))
    Path("set/project-1.csv").write_text("\n".join(rows))


def encoded(pixels, kind="png"):
    Image.fromarray(pixels).save(content := io.BytesIO(), kind)
    return content.getvalue()


def write_table(path, numbers, names="leaf{}.png", mask="annotation"):
    columns = {"image": [{"bytes": encoded(picture(n)), "path": names and names.format(n)} for n in numbers]}
    if mask:
        columns[mask] = [{"bytes": encoded(truth(number)), "path": None} for number in numbers]
    pyarrow.parquet.write_table(pyarrow.table({**columns, "label": list(numbers)}), made(path), row_group_size=3)


def parquet():
    write_table("set/data/train-00000-of-00002.parquet", range(5))
    write_table("set/data/train-00001-of-00002.parquet", range(5, COUNT))
    Path("set/id2label.json").write_text(json.dumps(NAMES))


NAMED = [
    *(folder_per_class, file_per_class, folder_per_image, band_per_class, labelme, yolo),
    *(label_studio_coco, label_studio_json, label_studio_brushes, parquet),
]
ALL = [*NAMED, imagej_stack, ome_stack, pages, infrared, channel_per_class, half_size, before_rotation]
ONE_CLASS = {smoothed: 255, numbered_objects: 1}
"""The writers whose two things are of one class, and its number."""
