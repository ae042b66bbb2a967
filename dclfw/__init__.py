"""Dense contrastive learning with pluggable positive-pair strategies.

The names in ``__init__.pyi`` are the public API. They are imported on first use, so that ``dclfw --help`` does not
wait for torch.
"""

import lazy_loader

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
