"""From image files to tensors. **A new file format starts in** ``formats``, which says what else it needs.

In the order in which a file passes through them:

- ``formats``: the endings of the files that are read.
- ``listing``, ``listing_cache``: which files a folder holds.
- ``shards``, ``video``: images that are inside tar archives and videos.
- ``source``: a list of image files as an ``ImageSource``.
- ``decode``: one file to a tensor, through Pillow or else through ``arrays``.
- ``arrays``, ``tiff``: the readers that give a file's stored numbers, as a ``raster``.
- ``ranges``: a set's channels and value range, from a sample of its files.
- ``skipped``, ``fingerprint``: which files cannot be read, and which have changed since a run began.
"""
