"""An ONNX model with free text beside its `Predictor`, in processor time on one thread."""

import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.machine import describe
from benchmarks.tables import markdown
from benchmarks.text import TABLES, load
from tabmkit import TabMRegressor

SINGLE_ROWS = 50


def timed(call, *arguments):
    started = time.process_time()
    result = call(*arguments)
    return time.process_time() - started, result


def measure(name: str, path: Path) -> list[str]:
    (train, test), text = load(name), TABLES[name].text
    model = TabMRegressor(preset="fast", text_features=[text], n_jobs=1, random_state=0)
    predictor = model.fit(train.X[[text]], train.y).predictor_
    predictor.to_onnx(path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    loading, session = timed(onnxruntime.InferenceSession, path, options)
    cells = test.X[text].fillna("").to_numpy(object)
    calls = (
        lambda rows: session.run(None, {text: rows})[0],
        lambda rows: predictor.predict([{text: cell} for cell in rows]),
    )
    np.testing.assert_allclose(*(call(cells) for call in calls), atol=1e-4 * train.y.std())
    batches = [timed(call, cells)[0] / len(cells) for call in calls]
    singles = [
        np.median([timed(call, row)[0] for row in cells[:SINGLE_ROWS, None]]) for call in calls
    ]
    return [name, f"{loading:.2f}", *(f"{1000 * seconds:.2f}" for seconds in batches + singles)]


def main() -> None:
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        rows = [measure(name, Path(folder) / "model.onnx") for name in TABLES]
    print(describe("onnxruntime"))
    heads = ["Table", "Loading, s", "A batch's row, ms", "Predictor", "One row, ms", "Predictor"]
    print(markdown(heads, rows))


if __name__ == "__main__":
    main()
