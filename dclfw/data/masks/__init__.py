"""From mask files to class labels.

- ``stored``: a mask's numbers, as its file holds them. It reads every format that ``dclfw.data.files`` reads.
- ``format``: the rule by which those numbers become classes. ``format_choice`` picks the rule for a whole set.
- ``class_names``, ``color_map``: the files in which a set lists its classes and their colors.
- ``source``: image files with their masks, as an ``ImageSource``.
"""
