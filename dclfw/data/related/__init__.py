"""Which images are related: frames of one clip, tiles of one scene, and near-copies.

- ``groups``: the groups of a set of images. Start here.
- ``names``: what file names tell for sure, and the series of numbered names that only pixels can judge.
- ``map_tiles``: the tiles of a web map that touch or contain each other.
- ``thumbnails``, ``likeness``: small copies of the images, and measures of what two of them share.
- ``copies``, ``series``: the near-copies among thumbnails, and the series that are clips or scenes.
- ``equal_files``: exact copies among files that are too many to decode.
- ``across``: the copies that two splits share.
- ``budget``: how many images are decoded, and the cache.
- ``stretch``: a part of one group, with a gap to the rest.
"""

from dclfw.data.related.groups import related_groups

__all__ = ["related_groups"]
