"""Against a server on the loopback address, whose replies are shaped like OpenML's."""

import gzip
import hashlib
import io
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest

from tabmkit.study.run.plan import listed_datasets, open_plan

N_ROWS = 40
COLUMNS = {"id": "numeric", "leak": "numeric", "size": "numeric", "kind": "{1,2}", "y": "{3,4}"}
ARFF = "\n".join(
    [
        "@relation plants",
        *(f"@attribute '{name}' {kind}" for name, kind in COLUMNS.items()),
        "@data",
        *(f"{i},{i % 2},{i / 4},{'?' if i == 3 else i % 2 + 1},{i % 2 + 3}" for i in range(N_ROWS)),
    ]
)
SPLITS = "\n".join(
    [
        "@relation splits",
        "@attribute type {TRAIN,TEST}",
        *(f"@attribute {name} numeric" for name in ("rowid", "repeat", "fold")),
        "@data",
        *(
            f"{'TEST' if row // 10 == fold else 'TRAIN'},{row},0,{fold}"
            for fold in range(4)
            for row in range(N_ROWS)
        ),
    ]
)


def tags(**fields):
    return "".join(f"<oml:{name}>{value}</oml:{name}>" for name, value in fields.items())


def document(root, body):
    return f'<oml:{root} xmlns:oml="http://openml.org/openml">{body}</oml:{root}>'


def error(code, message):
    return 412, document("error", tags(code=code, message=message))


def dataset(number, url, checksum):
    description = tags(id=number, name="plants", version=1, description="Made up", format="ARFF")
    description += tags(licence="Public", url=f"{url}/plants.arff", md5_checksum=checksum)
    description += tags(
        default_target_attribute="y", row_id_attribute="id", ignore_attribute="leak"
    )
    features = ""
    for index, (name, kind) in enumerate(COLUMNS.items()):
        levels = kind.strip("{}").split(",") if kind != "numeric" else []
        feature = tags(index=index, name=name, data_type="nominal" if levels else kind)
        feature += "".join(tags(nominal_value=level) for level in levels)
        features += tags(feature=feature + tags(number_of_missing_values=0))
    return {
        f"/xml/data/{number}": (200, document("data_set_description", description)),
        f"/xml/data/features/{number}": (200, document("data_features", features)),
    }


def task(number, url, type_id, target, dataset_id=900001):
    procedure = tags(id=3, type="crossvalidation", data_splits_url=f"{url}/splits.arff")
    procedure += '<oml:parameter name="number_repeats">1</oml:parameter>'
    procedure += '<oml:parameter name="number_folds">4</oml:parameter>'
    inputs = {
        "source_data": tags(data_set=tags(data_set_id=dataset_id, target_feature=target)),
        "estimation_procedure": tags(estimation_procedure=procedure),
    }
    body = tags(task_id=number, task_type_id=type_id, task_type="Some type")
    body += "".join(f'<oml:input name="{name}">{xml}</oml:input>' for name, xml in inputs.items())
    return {f"/xml/task/{number}": (200, document("task", body))}


def replies(url):
    suite = tags(id=7, main_entity_type="task", name="Plants", description="Made up")
    suite += tags(status="active", creation_date="2020-01-01T00:00:00", creator=1)
    suite += tags(data=tags(data_id=900001), tasks=tags(task_id=11) + tags(task_id=14))
    checksum = hashlib.md5(ARFF.encode()).hexdigest()
    return {
        "/plants.arff": (200, ARFF),
        "/splits.arff": (200, SPLITS),
        **dataset(900001, url, checksum),
        **dataset(900002, url, checksum),
        **dataset(900003, url, "0" * 32),
        **dataset(31, url, checksum),
        **task(11, url, 1, "y"),
        **task(12, url, 2, "size"),
        **task(13, url, 5, "y"),
        **task(14, url, 1, "y", 900002),
        "/xml/study/7": (200, document("study", suite)),
        "/xml/data/900004": error(111, "Unknown dataset"),
        "/xml/data/900005": error(112, "No access granted"),
        "/xml/data/900006": (502, "<html><body>Bad gateway<br></body></html>"),
        "/xml/task/15": error(151, "Unknown task"),
        "/xml/study/8": error(601, "Study does not exist"),
    }


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        reply = self.server.replies[self.path.partition("?")[0]]
        if callable(reply):
            reply(self)
            return
        status, text = reply
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        self.wfile.write(gzip.compress(text.encode()))

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    for variable in ("OPENML_CACHE_DIR", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    config = pytest.importorskip("openml").config
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.replies = replies(server.url)
        monkeypatch.setattr(config, "server", f"{server.url}/xml")
        monkeypatch.setattr(config, "_root_cache_directory", tmp_path)
        monkeypatch.setattr(config, "connection_n_retries", 1)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def load(**entry):
    with open_plan({"datasets": [entry], "models": ["linear"]}) as plan:
        return [source.load() for source in plan.sources]


def test_a_dataset_comes_without_its_ids_and_ignored_columns(server):
    [plants] = load(openml_dataset=900001)
    assert (plants.name, plants.split_type) == ("plants-900001", "stratified")
    assert list(plants.X) == ["size", "kind"]
    assert (plants.X.kind.dtype, plants.X.kind.isna().sum()) == ("category", 1)
    assert list(plants.y) == [0, 1] * 20


@pytest.mark.parametrize("number, kind", [(11, "classification"), (12, "regression")])
def test_a_task_brings_its_target_and_official_folds(number, kind, server):
    [plants] = load(openml_task=number)
    assert (plants.task, plants.split_type) == (kind, "official")
    train, validation, test = plants.split_indices(2, cv_folds=4)
    assert (len(train), len(validation), list(test)) == (24, 6, list(range(20, 30)))
    with pytest.raises(ValueError, match="only 4 fold"):
        plants.split_indices(4)


def test_official_folds_survive_a_cap_and_give_way_to_a_named_split(server):
    [capped] = load(openml_task=11, max_rows=30)
    assert set(capped.split(1).test.X["size"] * 4) == set(capped.X["size"] * 4) & {*range(10, 20)}
    assert load(openml_task=11, split="random")[0].split_type == "random"


def test_a_suite_works_offline_once_fetched(server):
    online = load(openml_suite=7)
    server.shutdown()
    server.server_close()
    offline = load(openml_suite=7)
    assert [each.name for each in offline] == ["plants-900001", "plants-900002"]
    assert [each.checksum() for each in offline] == [each.checksum() for each in online]
    assert list(listed_datasets({"datasets": [{"openml_suite": 7}]}).openml_id) == [900001, 900002]
    with pytest.raises(ConnectionError, match="the cache lacks it"):
        load(openml_task=12)


@pytest.mark.parametrize("dataset_id, split_type", [(31, "official"), (900001, "stratified")])
def test_the_catalogues_task_is_used_if_it_is_on_that_dataset(
    dataset_id, split_type, server, recwarn
):
    entry = {"catalogue": "cc18", "only": [31]}
    with open_plan({"datasets": [entry], "models": ["linear"]}) as plan:
        [source] = plan.sources
    server.replies |= task(source.openml_task, server.url, 1, "y", dataset_id)
    assert source.load().split_type == split_type
    assert any("not on dataset 31" in str(each.message) for each in recwarn) == (dataset_id != 31)


@pytest.mark.parametrize(
    "entry, message",
    [
        ({"openml_dataset": 900003}, "Checksum"),
        ({"openml_dataset": 900004}, r"dataset 900004 \(Unknown dataset\)"),
        ({"openml_dataset": 900005}, "No access granted"),
        ({"openml_dataset": 900006}, "Unexpected server error"),
        ({"openml_task": 13}, "neither classification nor regression"),
        ({"openml_task": 15}, r"task 15 \(Unknown task\)"),
        ({"openml_suite": 8}, "Study does not exist"),
    ],
)
def test_the_servers_errors_are_explained(entry, message, server):
    with pytest.raises(ValueError, match=message):
        load(**entry)


def cached(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {
        path: path.read_bytes()
        for path in files
        if "datasets" in path.parts or "tasks" in path.parts
    }


@pytest.mark.parametrize(
    "lost", ["description.xml", "features.xml", "dataset.arff", "task.xml", "datasplits.arff"]
)
def test_a_failed_download_deletes_nothing_from_the_cache(lost, server, tmp_path):
    [plants] = load(openml_task=11)
    [path] = tmp_path.rglob(lost)
    for derived in path.parent.glob(f"{path.stem}*"):
        derived.unlink()
    before, working = cached(tmp_path), server.replies
    server.replies = dict.fromkeys(working, (502, "<html>Bad gateway</html>"))
    with pytest.raises(ValueError, match="error page"):
        load(openml_task=11)
    assert cached(tmp_path) == before != {}
    assert list(tmp_path.rglob(".tabmkit-*")) == []

    server.replies = working
    assert load(openml_task=11)[0].checksum() == plants.checksum()
    assert path.exists()


def test_a_damaged_task_in_the_cache_is_fetched_again(server, tmp_path):
    [plants] = load(openml_task=11)
    [path] = tmp_path.rglob("task.xml")
    whole = path.read_text()
    path.write_text(whole[:50])
    assert load(openml_task=11)[0].checksum() == plants.checksum()
    assert path.read_text() == whole


def parquet_reply(fault):
    buffer = io.BytesIO()
    pd.DataFrame({"size": range(50), "y": [3, 4] * 25}).to_parquet(buffer)
    content = buffer.getvalue()

    def reply(handler):
        is_page = isinstance(fault, int)
        body = b"<html>Slow down</html>" if is_page else content
        handler.send_response(fault if is_page and handler.command == "GET" else 200)
        handler.send_header("Content-Type", "text/html" if is_page else "application/octet-stream")
        handler.send_header("Content-Length", str(len(body)))
        handler.send_header("ETag", "1")
        handler.end_headers()
        if handler.command == "GET":
            handler.wfile.write(body[:100] if fault in ("cut", "stall") else body)
            if fault == "stall":
                say_nothing(handler)

    return reply


def say_nothing(handler):
    handler.rfile.read()  # until the client hangs up


@pytest.mark.parametrize(
    "fault, message",
    [("cut", "failed or stalled"), ("stall", "stalled"), (403, "error page"), (429, "error page")],
)
def test_a_failed_parquet_download_is_explained_and_not_kept(fault, message, server, monkeypatch):
    _, description = server.replies["/xml/data/900001"]
    address = tags(parquet_url=f"{server.url}/bucket/plants.pq")
    server.replies |= {
        "/xml/data/900001": (200, description.replace("<oml:url>", address + "<oml:url>")),
        "/bucket": lambda handler: handler.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n<Location/>"),
        "/bucket/plants.pq": parquet_reply(fault),
    }
    with monkeypatch.context() as hurried, pytest.raises((ValueError, OSError), match=message):
        if fault == "stall":
            hurried.setattr("tabmkit.study.datasets.openml.SILENT_SECONDS", 0.5)
        load(openml_dataset=900001)
    server.replies["/bucket/plants.pq"] = parquet_reply(None)
    assert len(load(openml_dataset=900001)[0].y) == 50


def test_a_silent_server_is_given_up_on(server, monkeypatch):
    monkeypatch.setattr("tabmkit.study.datasets.openml.SILENT_SECONDS", 0.2)
    server.replies["/xml/task/11"] = say_nothing
    with pytest.raises(ConnectionError, match="stalled on the task 11"):
        load(openml_task=11)
