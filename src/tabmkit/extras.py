"""The error for a package that only an extra installs."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing_extra(need: str, packages: str) -> Iterator[None]:
    """`need` is the error's first sentence, if an import in the block finds nothing."""
    try:
        yield
    except ModuleNotFoundError as error:
        remedy = f"Install {'them' if ' ' in packages else 'it'} with: pip install {packages}"
        raise ModuleNotFoundError(f"{need}. {remedy}", name=error.name) from error
