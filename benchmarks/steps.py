"""Training steps of the real ``dclfw fit``, with a baseline's step after each one."""

import contextlib
import copy
import io
import itertools
from collections.abc import Callable
from typing import Any, ClassVar

import torch
import torchvision
from lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn

from benchmarks.harness import DEVICE, Row, Setting, agree, compared, now, peer, timed
from benchmarks.loading import lightly_loader
from benchmarks.teacher import tiny_teacher
from dclfw import Batch, UserError
from dclfw.cli import main

Step = Callable[[], object]
Baseline = Callable[[Any, Batch], tuple[Step, bool | None]]
"""From our model and its first batch: the baseline's step, and whether the two compute the same."""

_WARM_UP = 2


class InTurns(Callback):
    """Times each step, runs the baseline's, and keeps both times."""

    baseline: ClassVar[Baseline]
    result: ClassVar[Row]

    def __init__(self, with_data: bool) -> None:
        self.with_data, self._start, self._rounds = with_data, now(), list[tuple[float, float]]()

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, batch_idx: int) -> None:
        if not trainer.global_step:
            self._step, self._agrees = InTurns.baseline(module, batch)
        if not self.with_data:
            self._start = now()

    def on_train_batch_end(self, *args: Any) -> None:
        self._rounds.append((now() - self._start, timed(self._step)))
        self._start = now()

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        InTurns.result = {"agrees": self._agrees, **compared(self._rounds[_WARM_UP:])}


def train_step(setting: Setting) -> Row:
    """DenseCL with a ResNet-18, from files to the optimizer's step, against the same from lightly's parts."""
    size, load, visits = setting.size(32, 2), lightly_loader(setting.images), itertools.count()

    def baseline(model: Any, batch: Batch) -> tuple[Step, bool]:
        theirs = _LightlyDenseCL(model).to(DEVICE)
        with torch.no_grad():
            views = [model.encoder.standardize(view.images).contiguous() for view in batch.views]
            agrees = agree([model.eval()(batch)["loss"]], [theirs.eval()(*views)])
        model.train(), theirs.train()
        optimizer = torch.optim.SGD(theirs.student.parameters(), 0.03 * size / 256, 0.9, weight_decay=1e-4)

        def step() -> None:
            samples = [load(next(visits)) for _ in range(size)]
            theirs(*(torch.stack(views).to(DEVICE) for views in zip(*samples, strict=True))).backward()
            optimizer.step()
            optimizer.zero_grad()
            peer("lightly.models.utils").update_momentum(theirs.student, theirs.teacher, 0.999)

        return step, agrees

    return _in_turns(setting, baseline, "methods/densecl", size, "--vars.resnet=resnet18", with_data=True)


def step_efficiency(setting: Setting) -> Row:
    """Spectral PixContrast's whole step against its bare encoders, projectors and optimizer."""

    def baseline(model: Any, batch: Batch) -> tuple[Step, bool]:
        term = model.terms["main"]
        student = copy.deepcopy(nn.ModuleList([model.encoder.model, term.projector.layers]))
        teacher = copy.deepcopy(student).requires_grad_(False)
        optimizer = model.optimizer_settings.build(student.parameters())
        model.optimizer_settings.prepare_step(optimizer, 1e-3, 0)
        views = [model.encoder.standardize(view.images) for view in batch.views]

        def project(network: Any, images: Tensor) -> Tensor:
            return network[1](network[0].forward_features(images).flatten(2).mT.flatten(0, 1))

        def step() -> None:
            products = [project(student, own) * project(teacher, other) for own, other in (views, views[::-1])]
            torch.stack(products).mean().backward()
            optimizer.step()
            optimizer.zero_grad()

        with torch.no_grad():
            own = term.pairs(*model.encodings(batch), 0)[0].anchor.features.flatten(0, 1)
            return step, agree([own], [project(student, views[0])], 1e-3)

    size = setting.size(64 if DEVICE.type == "cuda" else 8, 2)
    flags = ["--vars.resnet=resnet18"] if setting.quick else []
    return _in_turns(setting, baseline, "methods/spectral_pixcontrast", size, *flags)


def distill_step(setting: Setting) -> Row:
    """A step of ``distill`` with its targets cached, data excluded, against the bare student and its optimizer."""

    def baseline(model: Any, batch: Batch) -> tuple[Step, bool]:
        student, images = copy.deepcopy(model.encoder.model), model.encoder.standardize(batch.views[0].images)
        optimizer = model.optimizer_settings.build(student.parameters())
        model.optimizer_settings.prepare_step(optimizer, 1e-3, 0)

        def step() -> None:
            student.forward_features(images).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()

        with torch.no_grad():
            return step, agree([model.encoder(batch.views[0]).maps[-1]], [student.forward_features(images)], 1e-3)

    flags, few_maps = ["--vars.view=128"], ("--data.max_images=16", "--data.monitor_size=8")
    if setting.quick:  # with no download
        flags = [f"--model.teacher.model={tiny_teacher(setting)}", "--vars.teacher_patches=20"]
        flags += ["--model.encoder.name=resnet18"]
        flags += ["--model.encoder.pretrained=false"]
    return _in_turns(setting, baseline, "distill", setting.size(8, 2), *flags, *few_maps, rounds=125)


def pixpro_step(setting: Setting) -> Row:
    """PixPro with a ResNet-18 and its instance branch, data excluded, against pixel-level-contrastive-learning.

    That package crops a whole batch alike and has other heads, so the two losses cannot be compared.
    """
    learner = peer("pixel_level_contrastive_learning").PixelCL

    def baseline(model: Any, batch: Batch) -> tuple[Step, None]:
        images, network = batch.views[0].images, torchvision.models.resnet18().to(DEVICE)
        theirs = learner(network, images.shape[-1], "layer4", -2, augment_fn=nn.Identity())
        optimizer = torch.optim.SGD(theirs.parameters(), 1e-3, 0.9)

        def step() -> None:
            theirs(images).backward()
            optimizer.step()
            optimizer.zero_grad()
            theirs.update_moving_average()

        return step, None

    flags = ("--vars.resnet=resnet18", "--vars.hidden=2048", "--model.terms.instance.weight=2", "--model.optimizer=SGD")
    return _in_turns(setting, baseline, "methods/pixpro", setting.size(16, 2), *flags)


class _LightlyDenseCL(nn.Module):
    """Put together as lightly documents it, with our model's weights and queues."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        resnet, terms = torchvision.models.resnet18(), list(model.terms.values())
        resnet.fc = nn.Identity()
        resnet.load_state_dict(model.encoder.model.state_dict())
        heads = [peer("lightly.models.modules").DenseCLProjectionHead(512, 2048, 128) for _ in terms]
        self.losses = nn.ModuleList(peer("lightly.loss").NTXentLoss(0.2, (65536, 128)) for _ in terms)
        for term, head, loss in zip(terms, heads, self.losses, strict=True):
            head.load_state_dict(dict(zip(head.state_dict(), term.projector.state_dict().values(), strict=True)))
            loss.get_buffer("memory_bank.bank").copy_(term.loss.queue.keys)
        self.student = nn.ModuleList([nn.Sequential(*list(resnet.children())[:-2]), *heads])
        self.teacher = copy.deepcopy(self.student).requires_grad_(False)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        sides = []
        for (backbone, dense, pooled), images in ((self.student, first), (self.teacher, second)):
            features = backbone(images).flatten(2).mT
            sides.append((features, dense(features), pooled(features.mean(dim=1))))
        (features, queries, query), (key_features, keys, key) = sides
        matched = peer("lightly.models.utils").select_most_similar(features, key_features, keys)
        return (self.losses[0](queries.flatten(0, 1), matched.flatten(0, 1)) + self.losses[1](query, key)) / 2


def _in_turns(
    setting: Setting,
    baseline: Baseline,
    recipe: str,
    batch_size: int,
    *flags: str,
    with_data: bool = False,
    rounds: int = 9,
) -> Row:
    InTurns.baseline, steps = baseline, _WARM_UP + setting.size(rounds, 1)
    settings = {
        **{"config": recipe, "run_dir": setting.scratch / recipe, "wandb.mode": "disabled"},
        **{"data.root": setting.images, "data.batch_size": batch_size, "data.num_workers": 0},
        **{"data.epoch_size": batch_size * (steps + 1), "vars.view": setting.size(224, 64)},
        **{"trainer.max_steps": steps, "trainer.devices": 1, "trainer.precision": "32-true"},
        **{"trainer.limit_val_batches": 0, "trainer.enable_checkpointing": "false"},
        "trainer.callbacks+": f"{{class_path: {__name__}.InTurns, with_data: {with_data}}}",
    }
    with contextlib.redirect_stdout(io.StringIO()):
        if main(["fit", *(f"--{key}={value}" for key, value in settings.items()), *flags]):
            raise UserError(f"{recipe} did not train.")
    speeds = {f"{side}images_per_second": batch_size / InTurns.result[f"{side}seconds"] for side in ("", "baseline_")}
    return {**InTurns.result, **speeds}
