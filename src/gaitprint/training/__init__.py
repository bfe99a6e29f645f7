"""Model training with PyTorch and Accelerate. No other package imports either library."""

import os
from functools import partial

from gaitprint.utils.lazy_imports import import_submodule

# Enable transparent huge pages for large tensors on Linux. Without them, page faults take 40% of a flow-cnn step.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

__getattr__ = partial(import_submodule, __name__)
