# Each patch with its own region
extends: folder
model: {strategy: Identity}
