"""Small data sets in the layouts that Pascal VOC and COCO have on disk."""

import json

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 80, 64
COLORS = np.array([(30, 30, 30), (220, 40, 40), (40, 40, 220)], dtype=np.uint8)

VOC_XML = """<annotation>
\t<folder>VOC2007</folder>
\t<filename>{id}.jpg</filename>
\t<source><database>The VOC2007 Database</database></source>
\t<owner><name>Zoë</name></owner>
\t<size><width>80</width><height>64</height><depth>3</depth></size>
\t<segmented>1</segmented>
\t<object>
\t\t<name>person</name>
\t\t<pose>Left</pose>
\t\t<truncated>0</truncated>
\t\t<difficult>0</difficult>
\t\t<part><name>head</name><bndbox><xmin>9</xmin><ymin>9</ymin><xmax>12</xmax><ymax>12</ymax></bndbox></part>
\t\t<bndbox><xmin>{left}</xmin><ymin>9</ymin><xmax>{right}</xmax><ymax>40</ymax></bndbox>
\t</object>
\t<object>
\t\t<name>dog</name>
\t\t<difficult>1</difficult>
\t\t<bndbox><xmax>76</xmax><xmin>45</xmin><ymax>60</ymax><ymin>31</ymin></bndbox>
\t</object>
</annotation>
"""


def scene(number):
    """Classes (H, W): class 1 is 24 x 32 at (4 + number, 8), and class 2 is 32 x 30 at (44, 30)."""
    classes = np.zeros((HEIGHT, WIDTH), dtype=np.uint8)
    classes[8:40, 4 + number : 28 + number] = 1
    classes[30:60, 44:76] = 2
    return classes


def write_voc(root):
    """VOCdevkit with 2007 (a labelled test set) and 2012 (a withheld one). Only some images have masks."""
    years = {
        "VOC2007": {"train": ["000001", "000002"], "val": ["000003"], "test": ["000004", "000005"]},
        "VOC2012": {
            "train": ["2008_000001", "2008_000002", "2008_000003"],
            "val": ["2008_000004", "2008_000005", "2008_000006"],
            "test": ["2008_000007"],
        },
    }
    for year, splits in years.items():
        folder = root / "VOCdevkit" / year
        for name in ("Annotations", "JPEGImages", "SegmentationClass", "ImageSets/Main", "ImageSets/Segmentation"):
            (folder / name).mkdir(parents=True)
        for split, ids in splits.items():
            for position, id_ in enumerate(ids):
                number = int(id_[-1])
                Image.fromarray(COLORS[scene(number)]).save(folder / f"JPEGImages/{id_}.jpg")
                if (year, split) == ("VOC2012", "test"):
                    continue
                xml = VOC_XML.format(id=id_, left=5 + number, right=28 + number)
                (folder / f"Annotations/{id_}.xml").write_text(xml, encoding="utf-8")
                if position < 2:
                    classes = np.array([0, 15, 12], dtype=np.uint8)[scene(number)]
                    classes[:2] = 255
                    mask = Image.fromarray(classes)
                    mask.putpalette([(index * 37 + channel * 91) % 256 for index in range(256) for channel in range(3)])
                    mask.save(folder / f"SegmentationClass/{id_}.png")
        for task, most in (("Main", None), ("Segmentation", 2)):
            lists = {split: ids[:most] for split, ids in splits.items()}
            for split, ids in {**lists, "trainval": lists["train"] + lists["val"]}.items():
                (folder / f"ImageSets/{task}/{split}.txt").write_text("".join(f"{id_}\n" for id_ in ids))
        (folder / "ImageSets/Main/dog_train.txt").write_text("".join(f"{id_}  1\n" for id_ in splits["train"]))
    return root


def write_coco(root, splits=(("train", 4), ("val", 3)), names=("red", "blue")):
    """Each image has a polygon of category 3, a run-length mask of category 7, and a crowd in its two first columns."""
    (root / "annotations").mkdir(parents=True)
    for split, count in splits:
        (root / f"{split}2017").mkdir()
        images, annotations = [], []
        for number in range(count):
            id_, left = 100 - 7 * number, 4 + number
            Image.fromarray(COLORS[scene(number)]).save(root / f"{split}2017/{id_:012}.jpg")
            images.append({"id": id_, "file_name": f"{id_:012}.jpg", "width": WIDTH, "height": HEIGHT})
            polygon = [[left, 8, left + 24, 8, left + 24, 40, left, 40]]
            for category, box, outline, crowd in (
                (3, [left, 8, 24, 32], polygon, 0),
                (7, [44, 30, 32, 30], _runs([44 * HEIGHT + 30, *[30, 34] * 31, 30, 4 + 4 * HEIGHT]), 0),
                (3, [0, 0, 2, HEIGHT], _runs([0, 2 * HEIGHT, (WIDTH - 2) * HEIGHT]), 1),
            ):
                entry = {"id": len(annotations) + 1, "image_id": id_, "category_id": category, "iscrowd": crowd}
                annotations.append({**entry, "bbox": box, "area": box[2] * box[3], "segmentation": outline})
        categories = [{"id": 7, "name": names[1]}, {"id": 3, "name": names[0]}]
        content = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
        (root / f"annotations/instances_{split}2017.json").write_text(json.dumps(content))
    return root


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def _runs(counts):
    return {"size": [HEIGHT, WIDTH], "counts": counts}
