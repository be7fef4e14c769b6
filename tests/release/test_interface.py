"""Every name, parameter, attribute, command and flag of a release is still there."""

import json
from pathlib import Path

import pandas as pd
import pytest

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/interface.json"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def interface(release):
    return json.loads((release / "interface.json").read_text())


def breaks(now, then):
    """Anything may be added unless it is required, and what was required may become optional."""
    found = [f"{name} is gone" for name in then.keys() - now.keys()]
    for name in then.keys() & now.keys():
        for key, old in then[name].items():
            new = now[name].get(key, "gone")
            is_relaxed = "required" in old and new.startswith(old.replace("required", "default "))
            if new != old and not is_relaxed:
                found.append(f"{name}: {key} was {old}, and is {new}")
        added = {key: new for key, new in now[name].items() if key not in then[name]}
        found += [
            f"{name}: {key} is new, and {new}" for key, new in added.items() if "required" in new
        ]
    return sorted(found)


@pytest.mark.parametrize(
    ("now", "n_breaks"),
    [
        ({"f": {"a": "0, required", "b": "1, default 1", "c": "2, default 0"}, "g": {}}, 0),
        ({"f": {"a": "0, default None", "b": "1, default 1"}}, 0),
        ({"f": {"a": "0, required", "b": "1, default 10"}}, 1),
        ({"f": {"a": "0, required", "b": "1, default 1", "c": "2, required"}}, 1),
        ({"f": {"b": "0, default 1"}}, 2),
        ({}, 1),
    ],
)
def test_what_counts_as_a_break(now, n_breaks):
    assert len(breaks(now, {"f": {"a": "0, required", "b": "1, default 1"}})) == n_breaks


def test_names_and_parameters(interface, observations):
    assert breaks(observations.python_interface(), interface["python"]) == []


def test_commands_and_flags(interface, observations):
    found = breaks(observations.commands(), interface["commands"])
    # The changelog gives the upgrade steps for these defaults.
    changed = "formulas was flag, default False, and is flag", "--permutations was value, default 2"
    assert [each for each in found if not any(text in each for text in changed)] == []


def test_fitted_attributes(release, interface, observations):
    now = observations.fitted_attributes(pd.read_csv(release / "held_out.csv"))
    assert breaks(now, interface["fitted"]) == []


def test_baselines_and_their_settings(interface, observations):
    now = observations.baseline_settings()
    for name, settings in interface["baselines"].items():
        assert set(settings.split()) <= set(now[name].split()), name
