"""Estimators that misbehave on request."""

import os
import signal
import time
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator


class Double(BaseEstimator):
    """Predicts the training mean plus its seed. With a `gate`, it first waits for that file."""

    def __init__(self, fault=None, gate=None, random_state=0):
        self.fault, self.gate, self.random_state = fault, gate, random_state

    def fit(self, X, y, X_val, y_val):
        if self.gate:
            Path(f"{self.gate}-{self.random_state}-{os.urandom(4).hex()}").touch()
            while not Path(self.gate).exists():
                time.sleep(0.05)
        if self.fault == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.fault == "hang":
            time.sleep(600)
        if self.fault == "error":
            raise RuntimeError("No luck.")
        self.value_ = np.nan if self.fault == "nan" else y.mean() + self.random_state
        return self

    def predict(self, X):
        return np.full(len(X), self.value_)
