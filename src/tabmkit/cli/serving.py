"""`tabmkit serve`."""

import ipaddress
import socket
from typing import Annotated

from typer import Option

from tabmkit.cli.files import load_predictor
from tabmkit.cli.options import Model, Threshold
from tabmkit.cli.printing import tell
from tabmkit.extras import importing_extra


def serve(
    model: Model,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="0.0.0.0 lets other machines in, without a password.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes a free one.")] = 8000,
    max_bytes: Annotated[
        int, Option(metavar="N", min=1, help="The largest request body.")
    ] = 10_000_000,
    threshold: Threshold = None,
) -> None:
    """Answer POST /predict, which takes a JSON list of records, over HTTP."""
    with importing_extra("Serving needs Starlette and Uvicorn", "starlette uvicorn"):
        import uvicorn

        from tabmkit.cli.server import make_app

    predictor = load_predictor(model, threshold)
    family, shown = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    with socket.create_server((host, port), family=family, backlog=2048) as listener:
        # Connections inherit this. Without it, each answer's body waits 40 ms behind its headers.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address, port = listener.getsockname()[:2]
        # A web page could otherwise reach a local model, under a name that it points here.
        is_local = ipaddress.ip_address(address).is_loopback
        names = {"localhost", "127.0.0.1", "[::1]", shown.lower()} if is_local else None
        app = make_app(predictor, max_bytes, names)
        tell(f"Serving {model} at http://{shown}:{port}. Ctrl-C stops it.")
        config = uvicorn.Config(
            app, log_level="warning", access_log=False, lifespan="off", ws="none"
        )
        uvicorn.Server(config).run([listener])
