"""Run by the Python of a detectron2 environment: load an export into a stock detector and save what it computes."""

import sys

import torch
from detectron2 import model_zoo
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import get_cfg
from detectron2.data.detection_utils import read_image
from detectron2.modeling import build_model

detector, lines, picture, result = sys.argv[1:]
cfg = get_cfg()
cfg.merge_from_file(model_zoo.get_config_file(detector))
cfg.merge_from_file(lines)
cfg.MODEL.DEVICE = "cpu"
model = build_model(cfg).eval()
DetectionCheckpointer(model).load(cfg.MODEL.WEIGHTS)

with torch.no_grad():
    image = torch.from_numpy(read_image(picture, cfg.INPUT.FORMAT).copy()).permute(2, 0, 1)
    images = model.preprocess_image([{"image": image}]).tensor
    found = model.backbone(images)
    if "res4" in found:
        found["res5"] = model.roi_heads.res5(found["res4"])
    else:
        found |= model.backbone.bottom_up(images)
        found["box_head"] = model.roi_heads.box_head(found["p2"][:, :, :7, :7])
torch.save(found, result)
