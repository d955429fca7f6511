"""Settings, sentences, tables, charts and controls for the notebooks. docs/python.md lists them."""

import lazy_loader

# A name is imported when it is first used, so that a page with no chart never loads matplotlib.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
