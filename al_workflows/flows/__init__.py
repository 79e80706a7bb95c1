"""jobflow Makers. ``__init__.pyi`` lists them, and each loads on first use.

Stored workflows name jobs and Makers by their import paths, so those are public.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
