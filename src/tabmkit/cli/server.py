"""The application behind `tabmkit serve`. See docs/production.md."""

import json
from collections.abc import Mapping
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from tabmkit._version import __version__
from tabmkit.cli.prediction import (
    MAX_OUTPUT_CELLS,
    Wanted,
    as_records,
    checked_coverage,
    prediction_columns,
)
from tabmkit.cli.summary import labels
from tabmkit.io.cells import as_vector
from tabmkit.io.names import MAX_CELL_LENGTH, locate, nearest, shown
from tabmkit.runtime import Predictor
from tabmkit.runtime.explanation import Explanation
from tabmkit.tables.kinds.base import CellError
from tabmkit.tables.labels import plain_labels

# So small a body is answered sooner than it is handed to a thread.
INLINE_BYTES = 8192
MOST_LISTED_LEVELS = 20
OPTIONS = {
    "interval": ("number", "A regressor's bounds with this coverage, such as 0.9"),
    "sets": ("number", "The classes that a row might have, with this coverage"),
    "reasons": ("integer", "The most reasons to give for each row"),
    "sign": ("integer", "With reasons: 1 keeps those that raise the prediction, and -1 the others"),
    "output": ("string", "With reasons: the class, target or quantile to explain"),
    "times": ("string", "A survival model's chance of no event yet at these times: 365,730"),
    "strict": ("boolean", "Refuse a level that training never saw"),
}
_PYTHON_TYPES = {"number": (int, float), "integer": (int,), "boolean": (bool,), "string": (str,)}
_CELL_TYPES = {
    "category": (["string", "number", "boolean", "null"], "A category"),
    "text": (["string", "null"], "Free text"),
    "vector": (["array", "string", "null"], "A list of numbers"),
    "date": (["string", "null"], "A date or time, best in ISO 8601"),
    "number": (["number", "boolean", "string", "null"], "A number, or text that spells one"),
}
_encode = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode


class Refusal(Exception):
    def __init__(self, status: int, detail: str, **place: Any) -> None:
        self.response = _json({"detail": detail} | place, status)


def make_app(predictor: Predictor, max_bytes: int, host_names: set[str] | None) -> Starlette:
    """It answers only under `host_names`, or under any name for None."""
    columns = prediction_columns(predictor, [], Wanted())
    schema = openapi(predictor, [*columns])
    names = [column.name for column in predictor.schema.used]
    vectors = {column.name for column in predictor.schema.used if column.kind == "vector"}

    def check_host(request: Request) -> None:
        host = request.headers.get("host", "localhost").lower()
        if host_names and host not in host_names and host.rpartition(":")[0] not in host_names:
            raise Refusal(403, "This server is local. Call it localhost, or start it with --host.")

    def answer(body: bytearray, options: dict[str, Any]) -> Response:
        n_columns = len(columns) + len(options["times"].split(",") if "times" in options else "")
        records = _records(body, names, vectors, MAX_OUTPUT_CELLS // n_columns)
        try:
            wanted = Wanted(**{name: options[name] for name in options.keys() & vars(Wanted())})
            checked_coverage(predictor, wanted.interval, wanted.sets)
            results = list(as_records(prediction_columns(predictor, records, wanted)))
            if records and "reasons" in options:
                _add_reasons(results, predictor.explain(records, options.get("output")), options)
        except CellError as error:
            finding, row, _ = error.args
            raise Refusal(422, str(error), row=row + 1, column=_named_in(finding, names)) from None
        except ValueError as error:
            raise Refusal(422, str(error)) from None
        return _json(results)

    async def predict(request: Request) -> Response:
        check_host(request)
        options = _options(request.query_params) if request.scope["query_string"] else {}
        body = await _body(request, max_bytes)
        if len(body) <= INLINE_BYTES and "reasons" not in options:
            return answer(body, options)
        return await run_in_threadpool(answer, body, options)

    async def describe(request: Request) -> Response:
        check_host(request)
        return _json(schema)

    async def health(request: Request) -> Response:
        return _json({"status": "ok"})

    async def refuse(request: Request, error: Any) -> Response:
        return getattr(error, "response", None) or Response(status_code=400)

    routes = [
        Route("/predict", predict, methods=["POST"]),
        Route("/health", health),
        Route("/openapi.json", describe),
    ]
    return Starlette(routes=routes, exception_handlers={Refusal: refuse, ClientDisconnect: refuse})


def _add_reasons(results: list[dict[str, Any]], why: Explanation, options: dict[str, Any]) -> None:
    ranked = why.ranked(options["reasons"], options.get("sign"), None)
    outputs = plain_labels(why.outputs)
    pairs = [(ranked[f"column_{n}"], ranked[f"effect_{n}"]) for n in range(1, len(ranked) // 3 + 1)]
    for row, result in enumerate(results):
        reasons = [
            {"column": names[row], "effect": effects[row]}
            for names, effects in pairs
            if names[row] is not None
        ]
        result |= {"explained": outputs[row], "base": why.base_values[row], "reasons": reasons}


def openapi(predictor: Predictor, outputs: list[str]) -> dict[str, Any]:
    cells = {}
    for column in predictor.schema.used:
        types, text = _CELL_TYPES.get(column.kind, (["number", "string"], f"The {column.kind}"))
        levels = [*filter(None, getattr(column, "levels", ()))][:MOST_LISTED_LEVELS]
        cells[column.name] = {"type": types, "description": text, "examples": levels}
    results: dict[str, Any] = {name: {"type": "number"} for name in outputs}
    if predictor.target.classes is not None:
        results["prediction"] = {"enum": labels(predictor)}
    place = {"detail": {"type": "string"}, "row": {"type": "integer"}, "column": {"type": "string"}}

    def content(properties: dict[str, Any], is_list: bool = True) -> dict[str, Any]:
        record = {"type": "object", "properties": properties}
        listed = {"type": "array", "items": record | {"required": [*properties]}}
        return {"content": {"application/json": {"schema": listed if is_list else record}}}

    post = {
        "parameters": [
            {"name": name, "in": "query", "description": text, "schema": {"type": kind}}
            for name, (kind, text) in OPTIONS.items()
        ],
        "requestBody": {"required": True} | content(cells),
        "responses": {
            "200": {"description": "A result for each record, in order"} | content(results),
            "413": {"description": "The request is too large"} | content(place, False),
            "422": {"description": "A bad request; rows count from 1"} | content(place, False),
        },
    }
    health = {"responses": {"200": {"description": "The model is loaded"}}}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": f"TabM model of {', '.join(predictor.target.names)}",
            "version": __version__,
        },
        "paths": {"/predict": {"post": post}, "/health": {"get": health}},
    }


async def _body(request: Request, max_bytes: int) -> bytearray:
    body = bytearray()
    if (size := int(request.headers.get("content-length", 0))) <= max_bytes:
        async for chunk in request.stream():
            body += chunk
            if (size := len(body)) > max_bytes:
                break
    if size > max_bytes:
        raise Refusal(413, f"The body may have {max_bytes:,} bytes. Send fewer records at a time.")
    return body


def _options(query: Mapping[str, str]) -> dict[str, Any]:
    options = {}
    for name, text in query.items():
        if name not in OPTIONS:
            raise Refusal(422, f"There is no option {shown(name)}. {nearest(name, OPTIONS)}")
        kind = OPTIONS[name][0]
        options[name] = text if kind == "string" else _parsed(text.lower(), f"The option {name}")
        if type(options[name]) not in _PYTHON_TYPES[kind]:
            raise Refusal(422, f"The option {name} must be a JSON {kind}, not {shown(text)}.")
    return options


def _records(
    body: bytearray, names: list[str], vectors: set[str], most: int
) -> list[dict[str, Any]]:
    """Each needs every column, so that a mistyped key is never taken for a missing value."""
    given = _parsed(body, "The body")
    given = [given] if isinstance(given, dict) else given
    if not isinstance(given, list):
        raise Refusal(422, "The body must be a JSON list of records.")
    if len(given) > most:
        raise Refusal(413, f"This model takes {most:,} records at a time. Send fewer.")
    for row, record in enumerate(given, 1):
        if not isinstance(record, dict):
            raise Refusal(422, f"Data row {row} is not a JSON object of columns.", row=row)
        try:
            cells = [record[name] for name in names]
        except KeyError:
            cells = _loosely(record, names, row)
        given[row - 1] = record = dict(zip(names, cells, strict=True))
        if len(body) > MAX_CELL_LENGTH or not {list, dict}.isdisjoint(map(type, cells)):
            _check_cells(record, vectors, row)
    return given


def _loosely(record: dict[str, Any], names: list[str], row: int) -> list[Any]:
    keys, cells = [*record], [*record.values()]
    try:
        return [cells[at] for at in locate(names, keys)]
    except ValueError as error:
        detail = f"In data row {row}: {error} Give null for a missing value."
        raise Refusal(422, detail, row=row, column=_named_in(str(error), names)) from None


def _check_cells(record: dict[str, Any], vectors: set[str], row: int) -> None:
    for name, cell in record.items():
        if name in vectors:
            is_bad = type(cell) in (list, dict) and as_vector(cell) is None
        else:
            is_bad = type(cell) in (list, dict) or (
                type(cell) is str and len(cell) > MAX_CELL_LENGTH
            )
        if is_bad:
            wanted = f"one value of at most {MAX_CELL_LENGTH:,} characters"
            wanted = "a flat list of numbers" if name in vectors else wanted
            detail = f"Column {name!r} must hold {wanted}, but does not in data row {row}."
            raise Refusal(422, detail, row=row, column=name)


def _named_in(message: str, names: list[str]) -> str | None:
    """The first column that it quotes."""
    quoted = [(message.find(repr(name)), name) for name in names if repr(name) in message]
    return min(quoted)[1] if quoted else None


def _parsed(text: str | bytearray, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Refusal(422, f"{what} is not valid JSON: {error}.") from None


def _json(document: Any, status: int = 200) -> Response:
    return Response(_encode(document), status, media_type="application/json")
