"""Names of people, places and organisations, found by models. They load on first use, since a phone has none."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
