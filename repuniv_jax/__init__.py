"""Train many seeds at once, and ask whether they learn the same mechanism."""

import lazy_loader

__version__ = "0.2.0"
"""The release."""

# The public names are listed in __init__.pyi, and imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
