import shlex

import pytest

from dclfw.reports.answer import answer

SETTINGS = {
    "model": {"init_args": {"encoder": {"init_args": {"name": "resnet18"}}}},
    "data": {"init_args": {"root": "my $photos", "ignore_index": 11, "channels": None, "batch_size": 4}},
}
DATA = ["--data.root", "my $photos", "--data.ignore_index", "11"]


@pytest.fixture
def judged(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints/best.ckpt").touch()

    def judge(*scores, key="probe/miou", pretrained=True, finished=True):
        history = {epoch: {key: score} for epoch, score in enumerate(scores, start=-1)}
        change = scores[-1] - scores[0]
        history[max(history)] |= {"probe/gain_low": change - 0.01, "probe/gain_high": change + 0.01}
        found = answer(tmp_path, SETTINGS, history, pretrained, finished)
        return found._replace(commands=[shlex.split(line)[1:] for line in found.commands])

    return judge


@pytest.mark.parametrize(
    ("scores", "is_better", "words", "command"),
    [
        ((0.4, 0.45, 0.5), True, "better than", "predict"),
        ((0.4, 0.6, 0.5), True, "0.600", "predict"),
        ((0.4, 0.404), None, "not shown to differ", "export"),
        ((0.4, 0.3, 0.2), False, "worse than", "export"),
    ],
)
def test_the_verdict_and_the_next_command_follow_the_scores(judged, scores, is_better, words, command):
    found = judged(*scores)
    assert (found.is_better, found.commands[0][0], "best" in found.commands[0]) == (is_better, command, False)
    assert words in found.text
    assert f"{scores[-1] - scores[0]:+.3f}" in found.text
    assert "untrained" not in found.text


def test_commands_carry_the_runs_data_flags_as_text(judged, tmp_path):
    predict, _, distill = judged(0.2, 0.3, pretrained=False).commands
    assert predict == ["predict", str(tmp_path), *DATA, "--images", "NEW", "--out", "predicted"]
    assert distill == ["fit", "--config", "distill", *DATA]


def test_without_a_measure_or_an_end_it_does_not_guess(judged, tmp_path):
    found = judged(0.1, 0.9, key="features/pcr", pretrained=False)
    assert [words[:2] for words in found.commands] == [["evaluate", str(tmp_path)], ["evaluate", "untrained:resnet18"]]
    assert judged(0.1, 0.9, key="features/agreement").is_better is None
    assert (found.is_better, judged(0.1, 0.9, finished=False).is_better) == (None, None)


def test_a_hugging_face_encoder_is_exported_for_its_library(judged, tmp_path):
    settings = {"model": {"init_args": {"encoder": {"class_path": "dclfw.TransformersEncoder"}}}}
    (command,) = answer(tmp_path, settings, {-1: {"probe/miou": 0.1}, 0: {"probe/miou": 0.5}}, True, True).commands
    assert "--format transformers" in command
