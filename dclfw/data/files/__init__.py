"""From image files to tensors. **A new file format starts in** ``formats``, which says what else it needs.

In the order in which a file passes through them:

- ``formats``: the endings of the files that are read.
- ``listing``, ``listing_cache``: which files a folder holds.
- ``shards``: images that are inside tar archives. ``unpacking``, ``video``, ``parquet``: those that are copied out.
- ``dividing``, ``parts``: the planes of a stack and the windows of a large raster, each as an image.
- ``source``: a list of images as an ``ImageSource``.
- ``decode``: one image to a ``raster``, through ``arrays`` and ``tiff`` or else through ``pictures``.
- ``tiff_layout``, ``row_copies``, ``georeference``: what a TIFF holds, its windows, and its place on the earth.
- ``reading``, ``ranges``, ``levels``: from numbers to pixels, by a set's channels and value range.
- ``skipped``, ``fingerprint``, ``contents``: which files cannot be read, and which have changed since a run began.
"""
