"""From files to batches: images, their labels, and augmented views of them.

An image passes through ``files``, ``masks``, ``discovery``, ``layouts``, ``views`` and ``side``, and then ``loading``.
A new format of image files begins in ``files/formats.py``, and a new arrangement of a data set in ``layouts``.
"""
