"""Training a U-Net on masks, and what the other commands make of such a run."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import dclfw
from dclfw import UserError, runs

COLORS = np.array([(200, 40, 40), (40, 200, 40), (40, 40, 200)], np.uint8)
VALUES = np.array([0, 3, 9], np.uint8)


def scene(seed, height=48, width=64):
    rng = np.random.default_rng(seed)
    mask = np.zeros((height, width), np.uint8)
    mask[:, rng.integers(width // 4, width // 2) :] = 1
    mask[rng.integers(height // 3, 2 * height // 3) :, rng.integers(width // 2, 3 * width // 4) :] = 2
    return (COLORS[mask] + rng.integers(0, 30, (height, width, 3))).astype(np.uint8), VALUES[mask]


def save(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def read(path):
    with Image.open(path) as file:
        return np.array(file)


def write_set(root, masked=3, unmasked=0, val=0, scene=scene):
    for seed, split in enumerate(["train"] * (masked + unmasked) + ["val"] * val):
        image, mask = scene(seed)
        save(f"{root}/images/{split}/{chr(97 + seed)}.png", image)
        if seed < masked or split == "val":
            save(f"{root}/masks/{split}/{chr(97 + seed)}.png", mask)
    return root


def tiny(models, root, steps=30):
    return {
        "init_from": str(models / "cnn"),
        "model.teacher.model": str(models / "vit"),
        "model.teacher.patches": 48,
        "model.decoder.widths": [8] * 5,
        "model.optimizer.lr": 0.02,
        "data.root": root,
        "data.piece_pixels": 48 * 64,
        "data.batch_size": 4,
        "data.epoch_size": 2 * steps,
        "vars.view": 40,
        "data.views.crop.scale": [0.4, 0.7],
        "trainer.precision": "32-true",
        "wandb.mode": "disabled",
    }


def without_teacher(settings):
    return {key: value for key, value in settings.items() if "teacher" not in key}


@pytest.fixture(scope="module")
def fitted(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("segment")
    root = write_set(folder / "set", masked=3, unmasked=3, val=2)
    (root / "classes.txt").write_text("0 red\n3 green\n9 =blue\n")
    return runs.fit("segment", tiny(models, root), folder / "run")


def test_a_run_writes_masks_without_labels_and_has_scored_itself_as_predict_does(fitted):
    root = fitted.directory.parent / "set"
    result = runs.predict(fitted.directory, images=root / "images/val", out="out")
    assert result.metrics["masks/miou"] == pytest.approx(fitted.metrics["masks/miou"])
    assert result.metrics["masks/miou"] == result.metrics["held_out/miou"] > 0.9
    assert set(np.unique(read("out/masks/g.png"))) == set(VALUES)
    assert [row["name"] for row in result.details["classes"]] == ["red", "green", "=blue"]
    assert runs.predict(fitted.directory, images=root / "images/train", out="own").details["scored"] == 0
    with pytest.raises(UserError, match="Leave out --labels and the --data flags"):
        runs.predict(fitted.directory, {"data.root": root}, images=root, out="other")


def test_a_mosaic_is_predicted_in_tiles(fitted):
    image, mask = (np.tile(part, (3, 4, 1)[: part.ndim]) for part in scene(20))
    save("mosaic.png", image)
    runs.predict(fitted.directory, {"scale": 1}, images="mosaic.png", out="out")
    assert (read("out/masks/mosaic.png") == mask).mean() > 0.85


def test_a_checkpoint_holds_the_whole_network(fitted):
    module = dclfw.Segmenter.load_from_checkpoint(fitted.directory / "checkpoints/last.ckpt").eval()
    image, _ = scene(30)
    save("new.png", image)
    runs.predict(fitted.directory, {"scale": 1}, images="new.png", out="out")
    logits = module.mask_network()(torch.from_numpy(image).movedim(-1, 0)[None] / 255)
    assert (VALUES[logits[0].argmax(dim=0)] == read("out/masks/new.png")).mean() > 0.999


def test_suggest_prefers_what_the_run_is_unsure_of(fitted, models):
    clear, _ = scene(40)
    for name in "abc":
        save(f"pool/{name}.png", np.roll(clear, ord(name), axis=0))
    save("pool/mixed.png", np.full_like(clear, COLORS.mean(axis=0)))
    chosen = [
        Path(runs.suggest("pool", {"model": str(models / "cnn"), **run}, count=1).details["images"][0]).stem
        for run in ({}, {"run": str(fitted.directory)})
    ]
    assert chosen[0] != "mixed" == chosen[1]


def test_few_masks_are_all_trained_on_and_give_no_score(models):
    run = runs.fit("segment", tiny(models, write_set("set", masked=4), steps=4))
    assert "masks/miou" not in run.metrics
    assert run.metrics["val/loss"] is None
    save("new.png", scene(9)[0])
    result = runs.predict(run.directory, images="new.png", out="out")
    assert (result.details["labelled"], result.metrics) == (4, {})
    assert "no estimate" in str(result.summary)


def test_masks_are_learned_in_bfloat16_to_nearly_the_same_loss(models):
    settings = tiny(models, write_set("data"), steps=2)
    exact, mixed = (
        runs.fit("segment", {**settings, "trainer.precision": precision}, precision).metrics["train/loss"]
        for precision in ("32-true", "bf16-mixed")
    )
    assert 0 < abs(mixed - exact) < 0.05 * exact


def test_no_mask_or_one_class_is_refused(models):
    with pytest.raises(UserError, match="no training images with masks"):
        runs.fit("segment", tiny(models, write_set("none", masked=0, unmasked=3)))
    with pytest.raises(UserError, match=r"only the classes \[3\]"):
        runs.fit(
            "segment", tiny(models, write_set("one", scene=lambda seed: (scene(seed)[0], np.full((48, 64), 3, "u1"))))
        )


def test_evaluate_refuses_to_score_on_masks_that_the_run_has_learned(fitted):
    assert runs.evaluate(fitted.directory, {"data.root": fitted.directory.parent / "set"}).details["images"] == 2
    with pytest.raises(UserError, match="trained on the masks of 2 of the 2 images"):
        runs.evaluate(fitted.directory, {"data.root": write_set("set")})  # which has no val split


def test_masks_that_an_earlier_run_has_learned_give_no_score(fitted, models):
    root = write_set("set", masked=2, val=2)  # the earlier run has learned c.png, which is now in val
    run = runs.fit("segment", tiny(models, root, steps=4) | {"init_from": str(fitted.directory)})
    result = runs.predict(run.directory, images="set/images/val", out="out")
    assert result.details["scored"] == 1
    assert result.metrics["masks/miou"] == pytest.approx(run.metrics["masks/miou"])
    again = runs.validate("segment", tiny(models, root), ckpt_path=run.directory / "checkpoints/last.ckpt")
    assert again.metrics["masks/miou"] == pytest.approx(run.metrics["masks/miou"])


def test_a_checkpoint_is_refused_for_masks_of_other_classes(fitted, models):
    root = write_set("set", val=2, scene=lambda seed: (scene(seed)[0], scene(seed)[1] // 3))
    with pytest.raises(UserError, match="other classes"):
        runs.validate("segment", tiny(models, root), ckpt_path=fitted.directory / "checkpoints/last.ckpt")


def test_a_faulty_held_out_mask_is_refused_before_the_training():
    write_set("set", val=2)
    save("set/masks/val/e.png", scene(0, 40, 40)[1])
    with pytest.raises(UserError, match="not another shape"):
        dclfw.SegmentData("set").check()


def test_a_held_out_image_that_is_too_large_to_score_does_not_end_the_run(models, monkeypatch):
    monkeypatch.setattr("dclfw.features.tiles.MOST_VALUES", 3 * 100 * 100)
    write_set("set", val=2, scene=lambda seed: scene(seed, 96, 128) if seed == 4 else scene(seed))
    run = runs.fit("segment", tiny(models, "set", steps=4))
    assert "on 1 images" in str(runs.predict(run.directory, images="set/images/val/d.png", out="out").summary)


def test_the_same_weights_with_another_linear_share_do_not_pass_for_the_same_run(fitted):
    checkpoint = torch.load(fitted.directory / "checkpoints/last.ckpt")
    checkpoint["dclfw"]["model"]["init_args"]["decoder"]["init_args"]["linear_share"] = 0.9
    torch.save(checkpoint, "other.ckpt")
    save("new.png", scene(9)[0])
    runs.predict(fitted.directory, images="new.png", out="out")
    with pytest.raises(UserError, match="these differ: model"):
        runs.predict("other.ckpt", images="new.png", out="out")


def test_the_large_run_labels_images_in_its_own_value_range(models, monkeypatch):
    root = write_set("set", 3, 1, scene=lambda seed: (100 * scene(seed)[0][..., 0].astype("u2"), scene(seed)[1]))
    settings = tiny(models, root, steps=4) | {"trainer.max_epochs": 1}
    alone = without_teacher(settings) | {"model.teacher": None}
    large = runs.fit("segment", alone | {"data.value_range": [0, 30000]}, "large")
    ranges = []
    monkeypatch.setattr(
        "dclfw.segmentation.preparing.label_by", lambda _, data, __: ranges.append(data.images.values.range)
    )
    runs.fit("small", alone | {"init_from": str(large.directory), "model.terms": None})
    assert np.unique(ranges).tolist() == [0, 30000]


@pytest.mark.slow
def test_a_scratch_of_two_pixels_in_one_image_is_found(models):
    def scratched(seed):
        image, mask = scene(seed)
        if seed in (0, 50):
            image[9 + seed // 5 : 11 + seed // 5, 5:58], mask[9 + seed // 5 : 11 + seed // 5, 5:58] = 255, 7
        return image, mask

    run = runs.fit("segment", tiny(models, write_set("set", masked=5, scene=scratched), steps=150))
    image, mask = scratched(50)
    save("new.png", image)
    runs.predict(run.directory, images="new.png", out="out")
    found = read("out/masks/new.png") == 7
    assert (found & (mask == 7)).sum() / (found | (mask == 7)).sum() > 0.7


@pytest.mark.slow
def test_clicks_on_images_of_five_bands_teach_a_vit_with_a_dense_term(models):
    def bands(seed):
        return 100.0 * scene(seed)[0][..., [0, 1, 2, 0, 1]]

    Path("set/images").mkdir(parents=True)
    for seed in range(6):
        np.save(f"set/images/{chr(97 + seed)}.npy", bands(seed))
    for seed in range(3):
        clicks = np.full((48, 64), 255, np.uint8)
        clicks[3::8, 3::8] = scene(seed)[1][3::8, 3::8]
        save(f"set/masks/{chr(97 + seed)}.png", clicks)
    term = {"loss": "MSELoss", "views": "each", "projector": {"class_path": "MLP", "dim": None}, "weight": 0.1}
    changes = {"init_from": str(models / "vit"), "model.terms.like": term, "data.unlabelled": 0.5}
    run = runs.fit("segment", tiny(models, "set", steps=60) | changes)
    assert run.metrics["train/like/loss"] < run.history[0]["train/like/loss"]
    np.save("new.npy", bands(9))
    runs.predict(run.directory, images="new.npy", out="out")
    assert (read("out/masks/new.png") == scene(9)[1]).mean() > 0.85


@pytest.mark.slow
def test_the_onnx_file_gives_the_masks_of_predict_from_the_files_numbers(fitted):
    import onnxruntime

    said = "\n".join(runs.export(fitted.directory, format="onnx", out="deployed").summary)
    assert ("the whole network" in said, "from 0 to 255" in said) == (True, True)
    session = onnxruntime.InferenceSession("deployed/model.onnx")
    metadata = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    assert metadata["class_names"] == ["red", "green", "=blue"]
    for name, size in {"usual": (48, 64), "odd": (71, 45), "tiny": (9, 20)}.items():
        image, _ = scene(60, *size)
        save(f"{name}.png", image)
        runs.predict(fitted.directory, {"scale": 1}, images=f"{name}.png", out=name)
        (logits,) = session.run(None, {"images": np.moveaxis(image, -1, 0)[None].astype(np.float32)})
        assert (
            np.array(metadata["class_values"])[logits[0].argmax(axis=0)] == read(f"{name}/masks/{name}.png")
        ).mean() > 0.99


@pytest.mark.slow
def test_small_learns_from_the_large_runs_masks_and_holds_no_frozen_model(fitted, models):
    settings = tiny(models, fitted.directory.parent / "set") | {"trainer.max_epochs": 2}
    run = runs.fit("small", settings | {"init_from": str(fitted.directory)})
    assert run.metrics["masks/miou"] > 0.9
    module = dclfw.Segmenter.load_from_checkpoint(run.directory / "checkpoints/last.ckpt")
    assert module.frozen is None
    with pytest.raises(UserError, match="cannot teach"):
        runs.fit("small", settings)


@pytest.mark.slow
@pytest.mark.parametrize(("start", "share"), [("cnn", 1), ("vit", 1 / 50)])
def test_small_trains_only_an_encoder_with_batchnorm_at_the_full_rate(models, start, share):
    settings = tiny(models, write_set("set", 3, 2), steps=2) | {"trainer.max_epochs": 1}
    runs.fit("segment", settings | {"init_from": str(models / start)}, "large")
    runs.fit("small", settings | {"init_from": "large"}, "taught")
    (state,) = torch.load("taught/checkpoints/last.ckpt", weights_only=True)["optimizer_states"]
    rates = [group["lr"] for group in state["param_groups"]]
    assert min(rates) / max(rates) == pytest.approx(share)


@pytest.mark.slow
def test_a_stopped_run_goes_on_to_the_same_weights_unless_a_mask_has_changed(models):
    class Stop(dclfw.Diagnostic):
        is_on = True

        def on_train_epoch_start(self, trainer, module):
            if trainer.current_epoch == 1 and Stop.is_on:
                raise KeyboardInterrupt

    settings = tiny(models, write_set("set"), steps=6) | {"trainer.callbacks": [Stop()]}
    with pytest.raises((KeyboardInterrupt, SystemExit)):
        runs.fit("segment", settings, "stopped")
    Stop.is_on = False
    shutil.copytree("stopped", "changed")
    states = [
        torch.load(runs.fit("segment", settings, name).directory / "checkpoints/last.ckpt")["state_dict"]
        for name in ("stopped", "whole")
    ]
    torch.testing.assert_close(*states)
    save("set/masks/train/a.png", scene(77)[1])
    with pytest.raises(UserError, match="training images"):
        runs.fit("segment", settings, "changed")


@pytest.mark.slow
def test_two_processes_share_the_batch_and_the_scoring(fitted, models):
    root = fitted.directory.parent / "set"
    run = runs.fit("segment", tiny(models, root) | {"trainer.devices": 2, "data.batch_size": 2})
    result = runs.predict(run.directory, images=root / "images/val", out="out")
    assert result.metrics["masks/miou"] == pytest.approx(run.metrics["masks/miou"], abs=1e-3)
    assert run.metrics["masks/miou"] > 0.9


@pytest.mark.slow
def test_fine_tuning_learns_the_masks_in_each_draw(models):
    settings = {"data.root": write_set("set", masked=4, val=2), "labels": 2, "draws": 2, "data.batch_size": 2}
    before, after = (
        runs.evaluate(models / "cnn", settings | {"finetune.steps": steps}, task="finetune").metrics
        for steps in (1, 25)
    )
    assert before["finetune/miou"] < 0.6 < 0.85 < after["finetune/miou"]
    assert after["finetune/draws"] == 2
