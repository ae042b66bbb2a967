"""Runs and other projects' checkpoints with known weights, and torchvision as the reference for what they compute."""

import argparse
import functools
from pathlib import Path

import torch
import torchvision
from torch import nn

from dclfw import FPN, MLP, Distance, Encoder, MSEContrast, RegionSampler, SpectralContrast, Teacher

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
OWN = (0.2, 0.5, 0.7), (0.3, 0.1, 0.2)


def scrambled(module, seed):
    """``module`` in eval mode with no layer at its initial value, where a zero could hide a wrong tensor."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, tensor in module.state_dict().items():
            if tensor.dim() == 1:
                positive = name.endswith(("weight", "running_var"))
                tensor.uniform_(*((0.5, 1.5) if positive else (-0.2, 0.2)), generator=generator)
    return module.eval()


@functools.cache
def resnet(seed, name="resnet18"):
    """A torchvision network without a classifier. It is shared, so leave it as it is."""
    torch.manual_seed(seed)
    model = torchvision.models.get_model(name)
    model.fc = nn.Identity()
    return scrambled(model, seed)


def standardized(images, statistics):
    return torchvision.transforms.functional.normalize(images, *statistics)


@torch.no_grad()
def resnet_map(model, images, statistics, stage=4):
    return nn.Sequential(*list(model.children())[: 4 + stage])(standardized(images, statistics))


def named(prefix, module):
    return {prefix + key: value for key, value in module.state_dict().items()}


def write_run(directory, model, name="last"):
    checkpoint = {"state_dict": model.state_dict(), "global_step": 7}
    model.on_save_checkpoint(checkpoint)
    (directory / "checkpoints").mkdir(parents=True, exist_ok=True)
    torch.save(checkpoint, directory / "checkpoints" / f"{name}.ckpt")
    return directory


def resnet_run(directory):
    """A run up to stride 16 with its own mean and std, whose student is resnet(1) and whose teacher is resnet(2)."""
    encoder = Encoder("resnet18", stride=16, mean=OWN[0], std=OWN[1])
    heads = {"projector": MLP(8, [16]), "predictor": MLP(8)}
    model = scrambled(MSEContrast(encoder, strategy=Distance(), teacher=Teacher(), **heads), 0)
    model.encoder.model.load_state_dict(resnet(1).state_dict())
    model.teacher_encoder.model.load_state_dict(resnet(2).state_dict())
    return write_run(directory, model)


def soco_model(stride=32):
    encoder = Encoder("resnet18", stride=stride, mean=OWN[0], std=OWN[1], pyramid=FPN(8))
    model = scrambled(MSEContrast(encoder, sampler=RegionSampler(8, 16), projector=MLP(4)), 3)
    model.encoder.model.load_state_dict(resnet(1).state_dict())
    return model


def pixpro_file(path, student, teacher, others):
    state = named("module.encoder.", student) | named("module.encoder_k.", teacher) | others
    torch.save({"opt": argparse.Namespace(pixpro_p=3.0), "model": state, "epoch": 100}, path)
    return path


def run_of(encoder, name="other", seed=0):
    return write_run(Path(name), scrambled(SpectralContrast(encoder, projector=MLP(4)), seed))
