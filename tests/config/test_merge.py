"""Merging and checking configs, seen in the settings that flags resolve to."""

from pathlib import Path

import pytest
import yaml

from dclfw import runs
from dclfw.cli.flags import parse_flags


@pytest.fixture
def printed():
    def settings(*args):
        flags = parse_flags(["--config", "synthetic", *args])
        return runs.settings(flags.configs, flags.overrides).details

    return settings


def strategy(config):
    spec = config["model"]["init_args"]["strategy"]
    return spec["class_path"], spec.get("init_args", {})


@pytest.mark.parametrize(
    "flags",
    [
        ["--model.strategy", "Circulant", "--model.strategy.radius", "2"],
        ["--model.strategy.radius=2", "--model.strategy=dclfw.Circulant"],
        ["--model.init_args.strategy.class_path", "Circulant", "--model.init_args.strategy.init_args.radius", "2"],
        ["--model.strategy", "{class_path: Circulant, init_args: {radius: 2}}"],
    ],
)
def test_ways_to_name_a_strategy(printed, flags):
    assert strategy(printed(*flags)) == ("dclfw.Circulant", {"radius": 2})


def test_files_merge_then_flags_and_references_come_last(printed):
    Path("a.yaml").write_text("vars: {n: 5}\nmodel.strategy.size: ${vars.n}\ndata: {noise: 1e-1, seed: 3}")
    Path("b.yaml").write_text("data:\n  init_args: {seed: 4}\ntrainer:\n  max_epochs: ${model.init_args.strategy.size}")
    config = printed("--vars.n", "7", "--config", "a.yaml", "-c", "b.yaml", "--data.val_size", "${trainer.max_epochs}")
    data = config["data"]["init_args"]
    assert strategy(config)[1]["size"] == config["trainer"]["max_epochs"] == data["val_size"] == 7
    assert (data["noise"], data["seed"]) == (0.1, 4)


def test_another_module_keeps_the_recipe_and_another_part_starts_afresh(printed):
    before = printed()["model"]["init_args"]
    after = printed("--model", "InfoNCEContrast", "--model.optimizer", "SGD")["model"]["init_args"]
    assert (after["encoder"], after["negatives"]) == (before["encoder"], "image")
    assert "mu" not in after
    assert after["optimizer"]["init_args"]["lr"] == 0.03 != before["optimizer"]["init_args"]["lr"]


def test_lightnings_way_to_add_callbacks(printed):
    flags = ["--trainer.callbacks+=EarlyStopping", "--trainer.callbacks.monitor=val/loss"]
    callbacks = printed(*flags, "--trainer.callbacks+", "LearningRateMonitor")["trainer"]["callbacks"]
    assert [callback["class_path"].split(".")[-1] for callback in callbacks] == ["EarlyStopping", "LearningRateMonitor"]
    assert callbacks[0]["init_args"]["monitor"] == "val/loss"


def test_a_printed_config_is_a_fixed_point(cli):
    flags = ["--config", "methods/spectral_pixcontrast", "--data.root", "2024", "--wandb.name", r"\${oc.env:HOME}"]
    text = cli("fit", *flags, "--print_config").out
    Path("a.yaml").write_text(text)
    assert cli("fit", "--config", "a.yaml", "--print_config").out == text
    assert yaml.safe_load(text)["data"]["init_args"]["root"] == "2024"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(printed, encoding):
    Path("a.yaml").write_bytes("# é\r\ndata:\r\n  noise: 0.25\r\n".encode(encoding))
    assert printed("--config", "a.yaml")["data"]["init_args"]["noise"] == 0.25


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--config", "syntetic"], "Did you mean 'synthetic'?"),
        (["--model.strategy", "Neighbourhood"], "Did you mean 'Neighborhood'?"),
        (["--model.strategy", "MSELoss"], "no PairStrategy 'MSELoss'"),
        (["--model.strategy.sise", "3"], "Did you mean 'size'?"),
        (["--model.strategy.size", "4"], "odd and positive"),
        (["--model.strategy.size", "three"], "three"),
        (["--model.strategy", "Fixed"], "--model.strategy.path"),
        (["--model.predictor.dim", "8"], "Name one first"),
        (["--model.loss", "VICRegLoss"], "SpectralContrast has no 'loss'"),
        (["--model", "InfoNCEContrast", "--model.strategy", "AllPairs"], "--model.negatives batch"),
        (["--trainer.max_epoch", "1"], "Did you mean 'max_epochs'?"),
        (["--trainer.accelerator", "abacus"], "abacus"),
        (["--modle.mu", "1"], "Did you mean 'model'?"),
        (["--data.noise", "nan"], "data.noise is NaN"),
        (["--data.batch_size", "0"], "data.batch_size must be at least 1"),
        (["--data.seed", "${nowhere}"], "Cannot resolve data.seed"),
        (["--data", "FolderData"], "--data.root DIR"),
        (["--data.noise"], "needs a value"),
        (["--plugins", "missing.py"], "missing.py"),
        (["--format", "99"], "Upgrade dclfw"),
        (["--trainer.precision", "bf16-true"], "bf16-mixed"),
        (["--trainer.accumulate_grad_batches", "0"], "at least 1"),
        (["--config", "detection/voc_c4"], "dclfw evaluate"),
        (["--overlays", "false"], "has no 'overlays'"),
        (["stray"], "not a flag"),
    ],
)
def test_a_mistake_exits_with_2_and_its_remedy(cli, flags, message):
    error = cli("fit", "--config", "synthetic", *flags, status=2).err
    assert message in error
    assert "Traceback" not in error
    assert not list(Path().glob("runs/*/*.*[!k]")), "nothing was written"


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data:\n  noise: 1\n  noise: 2", "duplicate key noise"),
        ("data: [", "not valid YAML"),
        ("- a", "must be a mapping"),
        ("model: 3", "model must be a DenseModule"),
        ("overlay: small\noverlays: {small: {unless: [model.optimizer]}}", "has no 'unless'"),
        ("extends: a.yaml", "extends itself"),
        (ALIASES, "aliases"),
        ("#" * 10**6, "too large"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_named(cli, text, message):
    Path("a.yaml").write_text(text)
    assert message in cli("fit", "--config", "synthetic", "--config", "a.yaml", status=2).err


def test_an_empty_section_changes_nothing_and_null_still_removes(printed):
    Path("base.yaml").write_text("model: {teacher: {momentum: 0.5}, strategy: Identity}\ndata: {epoch_size: 8}")
    Path("top.yaml").write_text("model:\n#  mu: 10\ndata:\ntrainer:\n#  max_epochs: 20\nwandb:\nvars:\n")
    Path("inner.yaml").write_text("model:\n  strategy:\n  #  size: 5\n  optimizer:\n    init_args:\n")
    assert printed("-c", "base.yaml", "-c", "top.yaml", "-c", "inner.yaml") == printed("-c", "base.yaml")
    Path("null.yaml").write_text("model: {teacher: null}\ndata:\n  epoch_size:\n")
    assert printed("-c", "base.yaml", "-c", "null.yaml") == printed("--model.strategy", "Identity")


@pytest.mark.parametrize("text", ["predictor:", "teacher:", "terms:\n    instance:"])
def test_an_empty_part_that_could_be_removed_is_refused(cli, text):
    Path("a.yaml").write_text(f"extends: methods/pixpro\nmodel:\n  {text}\n")
    assert "Write null after it" in cli("fit", "--config", "a.yaml", "--print_config", status=2).err


def test_a_file_is_read_again_after_an_edit_and_no_merge_changes_it(printed):
    Path("a.yaml").write_text("data: {noise: 0.25}")
    assert printed("-c", "a.yaml", "--data.noise", "0.75")["data"]["init_args"]["noise"] == 0.75
    assert printed("-c", "a.yaml")["data"]["init_args"]["noise"] == 0.25
    Path("a.yaml").write_text("data: {noise: 0.35}")
    assert printed("-c", "a.yaml")["data"]["init_args"]["noise"] == 0.35


def test_flags_as_a_sweeps_agent_writes_them(printed):
    from_python = ("--model.teacher=None", "--data.views={'crop': {'size': None, 'scale': None, 'count': 2}}")
    typed = ("--model.teacher", "null", "--data.views", "{crop: {size: null, scale: null, count: 2}}")
    assert printed(*from_python, "--model.strategy.circular=True") == printed(
        *typed, "--model.strategy.circular", "true"
    )


@pytest.mark.parametrize(
    ("flags", "epochs"),
    [
        (["--config", "own.yaml"], 1),
        (["--config", "own.yaml", "--config", "small.yaml"], 3),
        (["--config", "both.yaml"], 3),
        (["--config", "small.yaml", "--config", "own.yaml"], 1),
        (["--config", "both.yaml", "--trainer.max_epochs", "4"], 4),
    ],
)
def test_a_recipes_own_values_for_an_overlay_follow_that_overlay(printed, flags, epochs):
    own = "{small: {trainer: {max_epochs: 3}}, large: {trainer: {max_epochs: 9}}}"
    Path("own.yaml").write_text(f"trainer: {{max_epochs: 1}}\noverlays: {own}")
    Path("small.yaml").write_text("overlay: small\ntrainer: {max_epochs: 2}")
    Path("both.yaml").write_text("extends: [own.yaml, small.yaml]")
    assert printed(*flags)["trainer"]["max_epochs"] == epochs


def test_overlays_that_hold_no_settings_are_refused(cli):
    Path("own.yaml").write_text("overlays: [cpu]")
    assert "by an overlay's name" in cli("fit", "--config", "own.yaml", status=2).err
