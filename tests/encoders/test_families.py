"""Every family in the manual's table, as a student, as a teacher and as an export."""

import copy
from pathlib import Path

import pytest
import torch
from families import HUGGING_FACE, TIMM, hugging_face_family, timm_family, without_scale

import dclfw
from dclfw import UserError, load_backbone, runs

MANUAL = Path(__file__).parents[2] / "docs/backbones.md"
FAMILIES = [*(("timm", family) for family in TIMM), *(("transformers", family) for family in HUGGING_FACE)]
LONG_TO_TRACE = [
    *(("timm", family) for family in ("MobileNet V3", "RegNet", "SAM 2")),
    *(("transformers", family) for family in ("Swin", "Swin V2", "FocalNet", "SegFormer", "MobileViT")),
]


def family_of(library, family):
    torch.manual_seed(0)
    return (timm_family if library == "timm" else hugging_face_family)(family)


def manuals_rows():
    """Return the strides, the sizes and the ONNX export of each library and family in the manual's table."""
    rows = [line.strip("| ").split(" | ") for line in MANUAL.read_text(encoding="utf-8").splitlines()]
    return {(row[1], row[0]): row[2:] for row in rows if len(row) == 5 and row[1] in ("timm", "transformers")}


def images_for(encoder, size):
    return torch.rand(2, 3, *encoder.size_for(size))


def assert_librarys_maps(encoder, librarys_maps, library):
    for size in ((96, 160), (128, 96)):
        images = images_for(encoder, size)
        last_of_each_size = {maps.shape[2:]: maps for maps in librarys_maps(encoder.standardize(images))}
        found = load_backbone(encoder).maps(images)
        assert {maps.shape[2:] for maps in found} >= set(last_of_each_size)
        for maps in found:
            expected = last_of_each_size.get(maps.shape[2:])
            if expected is not None and library == "transformers":
                maps, expected = without_scale(maps), without_scale(expected)
            if expected is not None:
                torch.testing.assert_close(maps, expected, atol=2e-3, rtol=1e-3)


def loss_of(model, size):
    images = torch.rand(4, 3, 48, 48)
    data = dclfw.DatasetData(images, images, batch_size=2, views={"crop": dclfw.Crop(size, count=2)})
    model.prepare(data)
    return model(data.ready(next(iter(data.train_dataloader())), "cpu"))["loss"]


def assert_trains(encoder, fine_tuning):
    model = dclfw.MSEContrast(
        copy.deepcopy(encoder), projector=dclfw.MLP(8, hidden=[]), teacher=dclfw.Teacher(), fine_tuning=fine_tuning
    )
    loss = loss_of(model.train(), encoder.size_for((64, 64)))
    loss.backward()
    trained = {name: tensor for name, tensor in model.encoder.named_parameters() if tensor.requires_grad}
    assert loss.isfinite()
    assert trained
    assert [name for name, tensor in trained.items() if tensor.grad is None] == []


def assert_teacher_drops_nothing(encoder):
    teacher = encoder.as_teacher().train()
    images = images_for(encoder, (64, 64)).repeat(4, 1, 1, 1)
    assert torch.equal(teacher.feature_map(images), teacher.feature_map(images))


def onnx_sizes(encoder):
    """Return what the manual is to say of the ONNX export."""
    onnxruntime = pytest.importorskip("onnxruntime")
    try:
        is_for_one_size = runs.export(encoder, format="onnx", out="onnx").details["input"]["size"]
    except UserError as error:
        return "refused" if "Use another --format" in str(error) else str(error)
    images = torch.rand(2, 3, *is_for_one_size) if is_for_one_size else images_for(encoder, (96, 160))
    found = onnxruntime.InferenceSession("onnx/model.onnx").run(None, {"images": images.numpy()})
    for maps, expected in zip(found, load_backbone(encoder).maps(images), strict=True):
        assert (torch.from_numpy(maps) - expected).abs().max() <= 1e-3 * expected.abs().max()
    return "one size" if is_for_one_size else "all those"


@pytest.mark.slow
@pytest.mark.parametrize(("library", "family"), FAMILIES)
def test_a_family_does_what_the_manual_says(library, family):
    encoder, librarys_maps = family_of(library, family)
    with torch.no_grad():
        assert_librarys_maps(encoder, librarys_maps, library)
        assert_teacher_drops_nothing(encoder)
    assert_trains(encoder, None)
    assert_trains(encoder, dclfw.FineTuning(lora_rank=2))

    runs.export(encoder, format=library, out="export")
    images = images_for(encoder, (96, 160))
    torch.testing.assert_close(load_backbone("export").maps(images), load_backbone(encoder).maps(images))
    teacher = dclfw.FrozenTeacher("export", patches=15)
    taught = dclfw.MSEContrast(dclfw.Encoder("test_resnet"), teacher=teacher, projector=dclfw.MLP(None))
    assert 0 < loss_of(taught, 64).abs() <= 4

    sizes = str(encoder.sizes) if encoder.sizes.multiple else "one size"
    assert manuals_rows()[library, family][:2] == [", ".join(map(str, encoder.strides)), sizes]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "family"),
    [pytest.param(*own, marks=pytest.mark.lengthy) if own in LONG_TO_TRACE else own for own in FAMILIES],
)
def test_a_familys_onnx_file_agrees_at_the_sizes_that_the_manual_says(library, family):
    assert onnx_sizes(family_of(library, family)[0]) == manuals_rows()[library, family][2]


def test_the_manual_lists_no_family_that_is_not_tested():
    assert sorted(manuals_rows()) == sorted(FAMILIES)
