# The patches of one superpixel
extends: folder
model: {strategy: SameSegment}
