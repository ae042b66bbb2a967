# The folder recipe on a .npy file: dclfw fit --config datamodules/array_data.yaml --data.images FILE
extends: folder
plugins: [array_data.py]
data: ArrayData
