"""The help of every command. It is answered before torch is imported."""

_RECIPE = """
  --config NAME|FILE          a recipe (see `dclfw configs`) or a YAML file; several are merged, left to right
  --data.root DIR             the images, for any recipe but `synthetic`
  --data.ignore_index N       the mask value of unlabelled pixels (255)
  --data.batch_size N         images per device and step
  --model.strategy NAME       the positive pairs (see `dclfw plugins`), with arguments as --model.strategy.size 5
  --plugins FILE|MODULE       your own strategies and other parts

Every key of the config is a flag, Lightning's --trainer.* included. `dclfw fit --print_config` shows them all with
their values, and `dclfw plugins NAME` describes a part's arguments."""

_MODEL = """
  --checkpoint last|best      which checkpoint of a run directory (last)
  --teacher                   take the teacher in place of the student
  --arch NAME                 the timm name of a file's architecture, where the file does not tell it
  --plugins FILE|MODULE       the classes of an encoder of your own

MODEL is a run directory, a checkpoint, an export, another project's file, a timm name, a Hugging Face model, or
untrained:NAME."""

# Each command's arguments, what it does, and its flags.
COMMANDS = {
    "data": """DIR
Show which images and masks a run would use. It also says what is left out, and draws a contact sheet.
  --data.ignore_index N       the mask value of unlabelled pixels (255)
  --data.color_map FILE       for masks in color: a line per class, such as `road 128 64 128`
  --data.train_images DIR     where no rule fits: a folder or a pattern below DIR; likewise val_images and test_images
  --data.train_masks DIR      their masks; likewise val_masks and test_masks
  --data.channels N           1 for gray, or 4 to keep a band that looks like alpha
  --data.value_range [A,B]    the numbers that become 0 and 1 (measured, for scientific images)
  --data.nodata N             the number that marks pixels without data
  --data.rgb_bands [R,G,B]    the bands, counted from 1, that an RGB model gets (the first three)
  --images N                  how many files of each split to open (1000, or fewer if they are large)
  --config NAME|FILE          the recipe whose data settings apply (folder)
  --run_dir DIR               where the contact sheet is written (runs/data-<time>)

fit, validate, inspect, compare, evaluate and score take the same --data flags.""",
    "fit": """--config NAME|FILE
Train a recipe. The same command on the same --run_dir resumes it.
  --run_dir DIR               where the run is written (runs/<recipe>-<time>)
  --init_from MODEL           start the encoder from a run, an export, a timm or Hugging Face model, or a weight file
  --trainer.devices N         GPUs, or processes on a CPU
  --trainer.max_epochs N      the run's length
  --trainer.max_time D:H:M:S  save and stop after this long; the same command goes on
  --accept_changes            resume although the images, a plugin or a matrix have changed
  --seed_everything N         the seed of the weights, the order and the augmentation (0)"""
    + _RECIPE,
    "validate": """--config NAME|FILE --ckpt_path FILE
Compute every diagnostic for a checkpoint. The config may differ from the checkpoint's, in its data or its strategy.
  --ckpt_path FILE            such as runs/a/checkpoints/last.ckpt
  --run_dir DIR               where the results are written (runs/<recipe>-validate-<time>)"""
    + _RECIPE,
    "inspect": """--config NAME|FILE
Judge a strategy without training. It gives the pairs, components, mu_k1, a figure, and with masks alpha and the bound.
  --sweep KEY=VALUES          compare values of any key: size=1:27:2, threshold=0.5,0.7,1 or data.noise=0.1,0.5
  --ckpt_path FILE            use trained weights, which matters to strategies that read features
  --run_dir DIR               where the figure is saved (runs/<recipe>-inspect-<time>)"""
    + _RECIPE,
    "compare": """--config NAME|FILE --strategies A B ... | --methods A B ...
Train several strategies or methods, and say which to use. The same command resumes, and tries failed runs again.
  --strategies A B ...        such as Identity "Neighborhood(size=3)"
  --methods A B ...           recipes, such as pixpro densecl; --config and the flags apply on top of each
  --seeds N                   runs of each, with the same seeds and budget for all (3)
  --workers N                 runs at once (1)
  --halving                   train all briefly, drop the worse half, and go on until one is left
  --pairs.reference MODEL     without masks, rank by agreement with this model, such as facebook/dinov2-small
  --run_dir DIR               where the runs, results.csv, report.html and best.yaml go (runs/compare-<time>)"""
    + _RECIPE,
    "reproduce": """STUDY
Redo a table or figure of the paper. The same command on the same --run_dir resumes.
  table1         accuracy by window and noise on the synthetic set; other flags change the `synthetic` recipe
  table3         nine methods and windows on a folder with masks: --data.root DIR, and --config cpu on a laptop
  guide          which measures predict mIoU: --data.root DIR with masks, or with camvid, dubai and coco in it
  references     agreement where the reference is also the start or the teacher, and PCR on finished models
  figure2        the circulant matrix, and synthetic images with their labels
  figure3        eigenvalues as random pairs are added
  theorem        a linear probe's error beside Theorem 2.4's bound, on an explicit graph

  --run_dir DIR  where the results are written (runs/<study>)
  --seeds N      how many repeats (3 for table1, 2 for table3 and guide, 1 for references, 20 for figure3)
  --workers N    how many runs at once (one per core for table1, and otherwise 1)""",
    "score": """MODEL --data.root DIR
Measure any model on unlabelled images. It gives PCR, effective rank and patch loss, with the same views for all.
  --data.root DIR             its val images, or else all
  --data.monitor_size N       the most images (256)
  --data.seed N               fixes the views (0)
  --pairs.reference MODEL     also measure agreement with this model, such as facebook/dinov2-small
  --features.max_patches N    PCR's pool (16384)
  --size N                    the side of the views (224)
  --stride N                  which of the backbone's maps to measure (the last)"""
    + _MODEL,
    "evaluate": """MODEL --data.root DIR [--task linear|knn|detection]
Measure a backbone by segmentation or detection. --print_config shows every setting, and each is a flag.
  --task linear               segmentation by a linear classifier on frozen features (the default)
  --task knn                  segmentation by the nearest training patches, with no training
  --task detection            fine-tune a Faster or Mask R-CNN; the same command on the same --run_dir resumes
  --config NAME|FILE          a protocol: detection/voc_c4 or detection/coco_fpn, and after it cpu to shrink it
  --data.root DIR             images with masks, Pascal VOC or COCO
  --data.ignore_index N       the mask value of unlabelled pixels (255)
  --data.color_map FILE       for masks in color: a line per class, such as `road 128 64 128`
  --data.batch_size N         images per device (8, or 2 for detection)
  --data.num_workers N        loader processes per device (0)
  --labels N                  fit on N labelled images, and give the mean and spread of --draws (5) random draws
  --split val|test            what to score on (test if it is labelled, or else val)
  --trainer.devices N         GPUs, or processes on a CPU
  --trainer.max_steps N       the length of a detector's fine-tuning (1000)
  --run_dir DIR               where the results and the picture are written (runs/evaluate-<task>-<time>)"""
    + _MODEL,
    "predict": """MODEL --data.root LABELLED --images DIR --out DIR
Write masks for new images, from a few labelled ones. The same command goes on where it stopped.
  --data.root DIR             images with masks; if it has splits, the head is fitted on train alone
  --data.ignore_index N       the mask value of unlabelled pixels (255); the other --data flags are those of `data`
  --labels N                  fit on only N of them, drawn at random
  --head FILE                 a head that an earlier call has saved, in place of --data.root
  --images DIR|FILE           the new images, of any size
  --scale F                   enlarge or shrink them first, so that things are as large as in the labelled images (1)
  --out DIR                   gets masks/, overlays/, legend.png and head.safetensors"""
    + _MODEL,
    "embed": """MODEL --images DIR --out DIR
Write the features of images as NumPy files. The same command goes on where it stopped.
  --images DIR|FILE           the images, of any size
  --stride N                  which of the backbone's maps: the one whose stride is nearest to this (16)
  --scale F                   enlarge or shrink the images first (1)
  --data.value_range [A,B]    for scientific images, as are --data.channels, --data.nodata and --data.rgb_bands
  --out DIR                   gets dense/, pooled.npy, index.csv and pictures in pca/"""
    + _MODEL,
    "export": """MODEL --format FORMAT --out DIR
Write a backbone for another library. It is checked to compute the same there.
  --format FORMAT             timm, transformers, torchvision, detectron2 or onnx
  --out DIR                   no file in it is ever overwritten"""
    + _MODEL,
    "dashboard": """[--entity NAME] [--project NAME]
Create a W&B workspace for the runs. With --json, its sections and their keys are printed and nothing is created.
  --entity NAME               the user or team (yours)
  --project NAME              the project (dclfw)""",
    "doctor": """[--train false]
Describe this machine for a bug report. It also trains a few steps on each device, and compares them with the CPU.
  --train false               only describe it""",
    "plugins": """[NAME]
List the strategies and other parts, or describe one. These are the parts that a config can name.
  --plugins FILE|MODULE       load these too""",
    "configs": """[NAME]
List the recipes, or print one. --config takes them by name.
""",
}


def overview() -> str:
    """Return the list of commands, each with its first sentence."""
    lines = "\n".join(f"  {name:<10} {text.splitlines()[1].partition('. ')[0]}" for name, text in COMMANDS.items())
    return (
        "usage: dclfw COMMAND [flags]\n\nDense contrastive learning with pluggable positive-pair strategies.\n\n"
        f"commands:\n{lines}\n\nStart with `dclfw fit --config synthetic`. Each command has --help."
    )


def help_of(name: str) -> str:
    """Return one command's help."""
    arguments, purpose, flags = COMMANDS[name].split("\n", 2)
    return f"usage: dclfw {name} {arguments} [flags]\n\n{purpose}\n\n{flags}\n\n--json prints one JSON object instead."
