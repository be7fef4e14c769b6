"""A real server process, on a free port of the loopback address."""

import http.client
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import jsonschema
import psutil
import pytest
from numpy.testing import assert_allclose

from tabmkit import Predictor, TabMRegressor

pytest.importorskip("uvicorn")

MAX_BYTES = 200_000
# With PyTorch and scikit-learn out of reach.
PROGRAM = (
    "import sys; sys.modules.update(torch=None, sklearn=None); import tabmkit.cli as c; c.main()"
)


class Server:
    def __init__(self, process):
        self.process = process
        self.port = int(re.search(r"http://127.0.0.1:(\d+)", process.stderr.readline())[1])

    def connect(self):
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120))

    def ask(self, path, body=None, **options):
        body = json.dumps(body) if isinstance(body, list | dict) else body
        with self.connect() as connection:
            connection.request("GET" if body is None else "POST", path, body, **options)
            response = connection.getresponse()
            return response.status, json.load(response)


@contextmanager
def started(model):
    arguments = ["serve", model, "--port", "0", "--max-bytes", str(MAX_BYTES)]
    command = [sys.executable, "-c", PROGRAM, *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield Server(process)
        finally:
            process.terminate()
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130


@pytest.fixture(scope="module")
def server(classifier):
    with started(classifier) as server:
        yield server


@pytest.fixture(scope="module")
def records(customers):
    return json.loads(customers.to_json(orient="records"))


def test_concurrent_clients_each_get_their_own_answers(server, classifier, records, customers):
    model = Predictor.load(classifier)
    expected, labels = model.predict_proba(customers)[:, 1], model.predict(customers)

    def client(number):
        with server.connect() as connection:
            for size in (1, 3, 150, 1, 40):
                rows = slice(number, number + size)
                connection.request("POST", "/predict", json.dumps(records[rows]))
                answer = json.load(connection.getresponse())
                assert_allclose([row["probability_yes"] for row in answer], expected[rows])
                assert [row["prediction"] for row in answer] == labels[rows].tolist()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(client, range(16)))


def test_it_listens_on_loopback_and_under_local_names_only(server, records):
    sockets = psutil.Process(server.process.pid)
    sockets = (getattr(sockets, "net_connections", None) or sockets.connections)()
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
    assert server.ask("/health") == (200, {"status": "ok"})
    for host, status in (("localhost:80", 200), ("shop.example", 403)):
        assert server.ask("/predict", records[:1], headers={"Host": host})[0] == status


def test_the_schema_describes_requests_and_answers(server, records):
    post = server.ask("/openapi.json")[1]["paths"]["/predict"]["post"]
    request, answer = (
        part["content"]["application/json"]["schema"]
        for part in (post["requestBody"], post["responses"]["200"])
    )
    assert {"age", "plan", "usage", "joined"} <= set(request["items"]["required"])
    assert "café" in request["items"]["properties"]["plan"]["examples"]
    jsonschema.validate(records[:3], request)
    jsonschema.validate(server.ask("/predict?sets=0.9", records[:3])[1], answer)


def test_reasons_on_request(server, classifier, records):
    status, answer = server.ask("/predict?reasons=2&sign=-1&output=no", records[:20])
    why = Predictor.load(classifier).explain(records[:20], "no")
    assert status == 200 and answer[0]["explained"] == "no" and any(a["reasons"] for a in answer)
    for row, values in zip(answer, why.values, strict=True):
        expected = sorted(
            pair for pair in zip(values, why.feature_names, strict=True) if pair[0] < 0
        )
        assert [(each["effect"], each["column"]) for each in row["reasons"]] == expected[:2]
    assert server.ask("/predict?reasons=9", []) == (200, [])


def test_loose_names_gaps_and_no_records_are_fine(server, records):
    loud = {name.upper(): value for name, value in records[0].items()}
    assert server.ask("/predict", loud) == server.ask("/predict", records[:1])
    assert server.ask("/predict", [dict.fromkeys(records[0])])[0] == 200
    assert server.ask("/predict", []) == (200, [])


@pytest.mark.parametrize("n_before", [2, 200])
@pytest.mark.parametrize(
    "column, cell",
    [("age", "old"), ("age", [1]), ("plan", {}), ("joined", "soon"), ("usage", ...), ("plan", "x")],
)
def test_a_bad_record_is_named_by_row_and_column(server, records, n_before, column, cell):
    bad = {name: value for name, value in (records[0] | {column: cell}).items() if value is not ...}
    status, answer = server.ask("/predict?strict=true", [*records[:n_before], bad, records[1]])
    assert (status, answer["row"], answer["column"]) == (422, n_before + 1, column)
    assert f"row {n_before + 1}" in answer["detail"] and repr(column) in answer["detail"]


@pytest.mark.parametrize("body", ["", "[{", "7", "[7]", "[" * 100_000, b"\xff\xfe\xfd"], ids=len)
def test_a_body_that_is_no_list_of_records_gets_422(server, body):
    assert server.ask("/predict", body)[0] == 422


@pytest.mark.parametrize(
    "query", ["interval=0.9", "sets=2", "sets=x", "set=0.9", "reasons=0", "reasons=1&output=x"]
)
def test_a_bad_option_gets_422(server, records, query):
    assert server.ask(f"/predict?{query}", records[:1])[0] == 422


@pytest.mark.parametrize("n_rows", [1, 30])
@pytest.mark.parametrize(
    "cell", [10**400, float("inf"), float("nan"), True, "\ud800", ""], ids=type
)
def test_no_odd_cell_is_a_server_error(server, records, n_rows, cell):
    for column in ("age", "plan", "joined"):
        assert server.ask("/predict", [records[0] | {column: cell}] * n_rows)[0] in (200, 422)


def test_a_large_body_is_refused_before_it_ends(server, records):
    chunk = b"%x\r\n%s\r\n" % (MAX_BYTES + 1, b" " * (MAX_BYTES + 1))
    for header, sent in (
        (("Content-Length", 10**12), b"["),
        (("Transfer-Encoding", "chunked"), chunk),
    ):
        with server.connect() as connection:
            connection.putrequest("POST", "/predict")
            connection.putheader(*header)
            connection.endheaders(sent)
            assert connection.getresponse().status == 413
    with server.connect() as connection:  # This client leaves in the middle of its body.
        connection.request("POST", "/predict", "[", {"Content-Length": "100"})
    assert server.ask("/predict", records[:1])[0] == 200


def test_a_regressor_gives_intervals_on_request(regressor, records):
    with started(regressor) as server:
        _, answer = server.ask("/predict?interval=0.8", records[:5])
    expected = Predictor.load(regressor).predict_interval(records[:5], 0.8)
    assert_allclose([(row["lower"], row["upper"]) for row in answer], expected)


def test_a_taken_port_and_a_missing_extra_are_explained(server, tabmkit, classifier, monkeypatch):
    assert "in use" in tabmkit("serve", classifier, "--port", server.port).refusal()
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "pip install starlette uvicorn" in tabmkit("serve", classifier).refusal()


def test_a_vector_is_a_list_of_numbers(tmp_path):
    records = [{"vector": [at % 7, at % 5, at % 3]} for at in range(60)]
    model = TabMRegressor(preset="fast", max_epochs=1).fit(records, [at % 4 for at in range(60)])
    model.save(tmp_path / "m.tabm")
    with started(str(tmp_path / "m.tabm")) as server:
        status, answer = server.ask("/predict", records[:2])
        assert status == 200
        assert_allclose([each["prediction"] for each in answer], model.predict(records[:2]), 1e-4)
        for cell in [1, 2], [[1, 2, 3]], {"a": 1}, ["a", "b", "c"], [10**400, 1, 1]:
            status, answer = server.ask("/predict", [records[0], {"vector": cell}])
            assert (status, answer["column"]) == (422, "vector")
