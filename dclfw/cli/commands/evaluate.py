"""``dclfw evaluate``."""

from collections.abc import Sequence

from dclfw.cli.flags import wants_help

HELP = """\
usage: dclfw evaluate MODEL --data.root DIR [--task linear|knn|detection] [flags]

Measure what a backbone is good for. MODEL is a run directory, a checkpoint, an export, another project's file,
a timm name, or untrained:NAME.

  --task linear               segmentation by a linear classifier on frozen features (the default)
  --task knn                  segmentation by the nearest training patches, with no training
  --task detection            fine-tune a Faster or Mask R-CNN; the same command on the same --run_dir resumes
  --config NAME|FILE          a protocol: detection/voc_c4 or detection/coco_fpn, and after it cpu to shrink it
  --data.root DIR             images with masks, Pascal VOC or COCO
  --data.ignore_index N       the mask value of unlabelled pixels (255)
  --data.color_map FILE       for masks in color: a line per class, such as `road 128 64 128`
  --data.batch_size N         images per device (8, or 2 for detection)
  --data.num_workers N        loader processes per device (0)
  --split val|test            what to score on (test if it is labelled, or else val)
  --trainer.devices N         GPUs, or processes on a CPU
  --trainer.max_steps N       the length of a detector's fine-tuning (1000)
  --checkpoint last|best      which checkpoint of a run directory (last)
  --teacher                   take the teacher in place of the student
  --arch NAME                 the timm name of a file's architecture, where the file does not tell it
  --run_dir DIR               where the results and the picture are written (runs/evaluate-<task>-<time>)
  --json                      print the results as one JSON object

Every key of the config is a flag. --print_config shows them all with their values."""


def run(args: Sequence[str]) -> None:
    if wants_help(args):
        print(HELP)
        return
    from dclfw.cli.evaluating import evaluate
    from dclfw.cli.evaluation_config import parse_evaluation

    evaluate(parse_evaluation(args))
