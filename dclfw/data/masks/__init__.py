"""From mask files to class labels. **A new kind of labels** subclasses ``source.Masks``.

- ``source``: what all kinds share, and images with their masks as an ``ImageSource``. ``fitting`` aligns the two.
- ``pictures``: a mask for each image. ``stored`` gives its numbers, and ``format`` the rule that makes them classes.
- ``format_choice``, ``edges``, ``instances``: picking that rule for a whole set.
- ``layers``: a file for each class.
- ``shapes``, ``labelme``, ``yolo``, ``label_studio``: the files of labelling tools.
- ``class_names``, ``color_map``: the files in which a set lists its classes and their colors.
"""
