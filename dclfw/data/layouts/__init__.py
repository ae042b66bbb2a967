"""Data sets on disk as splits. **A new layout** subclasses ``base.Layout``, and ``detect`` learns to recognize it.

- ``image_set``: a data set as the commands open it, with its settings. Start here.
- ``detect``: which layout a folder has.
- ``base``, ``hold_out``, ``group_hold_out``, ``own_split``: what all layouts share.
- ``folder``: any folder, as ``dclfw.data.discovery`` sorts it.
- ``voc``, ``voc_annotations``, ``coco``, ``coco_outlines``: Pascal VOC and COCO.
- ``companions``, ``companion_names``: files that go with the images, such as depth maps.
- ``new_images``: the images that ``predict`` and ``embed`` are applied to.
- ``overview``, ``relatives``: the sizes, classes and related images that ``dclfw data`` reports.
"""
