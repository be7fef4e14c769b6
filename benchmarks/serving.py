"""One record through `tabmkit serve`, over the same server's /health, which does nothing.

One client keeps its connection open, and sends each request in one packet, as curl does. The exit
status is 1 if the round trip misses its target.
"""

import argparse
import http.client
import re
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from benchmarks.machine import describe
from benchmarks.tables import markdown
from tabmkit import TabMClassifier

TARGET = 1.5
TABLES = {"credit_g": "class", "telco_churn": "Churn", "adult": "income"}
TRAINING_ROWS, ROUNDS, REQUESTS = 4000, 20, 200


def ask(client: socket.socket, line: str, body: bytes) -> None:
    head = f"{line} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    client.sendall(head.encode() + body)
    (response := http.client.HTTPResponse(client)).begin()
    assert response.read() and response.status == 200


def measure(model: Path, bodies: list[bytes]) -> np.ndarray:
    """The round trip and the server's processor time (2), of /health and /predict (2)."""
    command = [sys.executable, "-m", "tabmkit", "serve", str(model), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = int(re.search(r"127.0.0.1:(\d+)", server.stderr.readline())[1])
            client = socket.create_connection(("127.0.0.1", port))
            process = psutil.Process(server.pid)
            trips, work = ([], []), np.zeros(2)
            # The two take turns, so that they share any disturbance.
            for at in [0, 1] * ROUNDS:
                work[at] -= sum(process.cpu_times()[:2])
                for body in bodies:
                    started = time.perf_counter()
                    ask(client, *(("POST /predict", body) if at else ("GET /health", b"")))
                    trips[at].append(time.perf_counter() - started)
                work[at] += sum(process.cpu_times()[:2])
        finally:
            server.terminate()
    # On a busy machine, most trips wait for a core.
    return np.array([np.percentile(trips, 5, axis=1), work / len(trips[0])])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--preset", default="default")
    arguments, rows, ratios = parser.parse_args(), [], []
    with tempfile.TemporaryDirectory() as folder:
        for name, target in TABLES.items():
            table = pd.read_parquet(arguments.data / f"{name}.parquet")[:TRAINING_ROWS]
            X = table.drop(columns=[target, "customerID"], errors="ignore")
            TabMClassifier(preset=arguments.preset, random_state=0).fit(X, table[target]).save(
                path := Path(folder) / "m.tabm"
            )
            bodies = [X[at : at + 1].to_json(orient="records").encode() for at in range(REQUESTS)]
            (empty, record), work = 1000 * measure(path, bodies)
            ratios.append(record / empty)
            rows.append(
                [name, *(f"{x:.2f}" for x in (empty, record, ratios[-1], work[1] / work[0]))]
            )
    print(describe("starlette", "uvicorn"))
    print(markdown(["Table", "Empty, ms", "Record, ms", "Ratio", "In processor time"], rows))
    sys.exit(int(max(ratios) > TARGET))


if __name__ == "__main__":
    main()
