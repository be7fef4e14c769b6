"""`help()` describes everything that is public, with each parameter that it has today."""

import inspect

import pytest
from numpydoc.docscrape import NumpyDocString

from tabmkit import TabMClassifier, TabMRegressor, TabMSurvival


def faults(public, has_public_signature=True):
    # A class does not inherit a docstring, and a dataclass makes one up from its signature.
    text = vars(public).get("__doc__") if inspect.isclass(public) else public.__doc__
    if not text or text.startswith(f"{getattr(public, '__name__', '')}("):
        return ["has no docstring"]
    if not (callable(public) and has_public_signature):
        return []
    docstring, signature = NumpyDocString(inspect.cleandoc(text)), inspect.signature(public)
    described = {
        name.strip(" *"): entry.desc
        for entry in docstring["Parameters"] + docstring["Other Parameters"]
        for name in entry.name.split(",")
    }
    names = [name for name in signature.parameters if name != "self"]
    found = [f"does not describe {name}" for name in names if not described.get(name)]
    found += [
        f"describes {name}, which it does not take" for name in described if name not in names
    ]
    is_procedure = inspect.isclass(public) or signature.return_annotation is None
    if not (is_procedure or docstring["Returns"]):
        found.append("does not say what it returns")
    return found


def test_everything_public_is_described(observations):
    objects, found = observations.public_objects(), []
    for name, public in objects.items():
        if hasattr(public, "__get__") and not callable(public):
            # A property may be described among its class's attributes instead.
            owner, _, member = name.rpartition(".")
            attributes = NumpyDocString(inspect.getdoc(objects[owner]))["Attributes"]
            if any(entry.name == member and entry.desc for entry in attributes):
                continue
        elif not callable(public):
            continue
        problems = faults(public, observations.is_built_by_users(name))
        found += [f"{name} {problem}" for problem in problems]
    assert not found, "\n".join(found)


@pytest.mark.parametrize("estimator", [TabMClassifier, TabMRegressor, TabMSurvival])
def test_every_fitted_property_is_among_the_attributes(estimator):
    fitted = {name for name in dir(estimator) if name[-1] == "_" and name[0] != "_"}
    attributes = NumpyDocString(inspect.getdoc(estimator))["Attributes"]
    described = {name.strip() for entry in attributes for name in entry.name.split(",")}
    assert "config_" in fitted and fitted <= described


@pytest.mark.parametrize(
    ("sections", "expected"),
    [
        ("Parameters\n----------\na, b : int\n    Terms.\n\nReturns\n-------\nint", []),
        ("Parameters\n----------\na, b : int\n    Terms.", ["does not say what it returns"]),
        (
            "Parameters\n----------\na : int\nb, c : int\n    Terms.\n\nReturns\n-------\nint",
            ["does not describe a", "describes c, which it does not take"],
        ),
    ],
)
def test_missing_and_stale_parameters_are_found(sections, expected):
    def add(a, b):
        return a + b

    assert faults(add) == ["has no docstring"]
    add.__doc__ = f"Adds.\n\n{sections}"
    assert faults(add) == expected
