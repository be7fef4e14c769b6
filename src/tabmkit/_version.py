"""Apart from the package's `__init__`, which names the modules that need this."""

__version__ = "0.3.0"
