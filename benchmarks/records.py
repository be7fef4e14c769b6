"""Finished runs in a JSON Lines file, so that a long benchmark can be stopped and continued."""

import json
from collections.abc import Callable
from pathlib import Path


def read_records(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def recorded(path: Path | None, key: dict, run: Callable[[], dict]) -> dict:
    """The record with this key, made by `run` unless the file holds it."""
    if path is None:
        return key | run()
    for record in read_records(path):
        if key.items() <= record.items():
            return record
    record = key | run()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(json.dumps(record) + "\n")
    return record
