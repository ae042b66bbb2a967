"""Telling which files of a folder are images and masks, and of which split. Start at ``sorting``.

- ``words``, ``stems``: how a name is read. **A new word for a split, an image or a mask goes into** ``words``.
- ``mask_likeness``: whether a file's pixels look like a mask, where its name is not enough.
- ``folder_roles``: what each folder holds.
- ``masks_among_images``: the masks that have no folder of their own.
- ``mask_matching``: which mask belongs to which image.
- ``class_files``: masks that are a file for each class.
- ``shape_files``, ``written_paths``: the files of labelling tools, and the images that they mean.
- ``named_folders``: the folders and patterns that the user names where no rule fits.
- ``sorting``: all of these steps in order.
"""
