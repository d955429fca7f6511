"""A lab for the traffic between programs and language models. docs/python.md lists its names."""

import lazy_loader

# A name is imported when it is first used, so that a worker or a client never loads pandas.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
