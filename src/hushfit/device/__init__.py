"""Learning from records that stay on people's own devices. What a device runs needs only NumPy and pure Python."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
