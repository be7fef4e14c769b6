"""Pages are templates that extend base.html, and in which everything filled in is escaped."""

from collections.abc import Callable
from typing import Any

from tabmkit._version import __version__
from tabmkit.pages.canvas import import_extra


def load_template(package: str, name: str = "page.html", **filters: Callable[..., str]) -> Any:
    """The template that lies in `package`."""
    jinja2 = import_extra("jinja2")
    loaders = [jinja2.PackageLoader(each, "") for each in (package, __package__)]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= filters
    return environment.get_template(name, globals={"version": __version__})
