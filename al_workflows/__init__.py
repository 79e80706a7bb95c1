"""Measure redundancy in DFT databases, prune them, and pick the materials worth calculating.

Each ``alw`` command is the function of the same name here. ``__init__.pyi`` lists them, and each loads on
first use.
"""

from importlib.metadata import version

import lazy_loader

__version__ = version("al-workflows")
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
