"""The official `tabm` package, trained the way its example and the paper describe."""

import copy
import time
from dataclasses import dataclass

import numpy as np
import pandas as pd
import rtdl_num_embeddings
import tabm
import torch
from sklearn.preprocessing import OrdinalEncoder, QuantileTransformer
from torch.nn import functional

from benchmarks.datasets import Rows
from tabmkit.objectives.metrics import METRICS

ARCHITECTURES = {"tabm": "tabm", "mini": "tabm-mini", "packed": "tabm-packed"}


@dataclass
class OfficialTabM:
    """Settings are named as in tabmkit, and default to the package's own."""

    task: str
    variant: str = "tabm"
    k: int = 32
    n_blocks: int = 2
    d_block: int = 512
    dropout: float = 0.1
    embedding: str = "piecewise"
    n_bins: int = 48
    d_embedding: int = 16
    share_batches: bool = True
    learning_rate: float = 0.002
    weight_decay: float = 0.0003
    batch_size: int = 256
    max_epochs: int = 10_000
    patience: int = 16
    metric: str | None = None
    random_state: int = 0
    device: str = "cpu"
    autocast: bool = False
    compile: bool = False

    def fit(self, train: Rows, validation: Rows) -> "OfficialTabM":
        torch.manual_seed(self.random_state)
        self._fit_preprocessing(train)
        inputs = self._inputs(train.X)
        self._build(inputs[0], 1 if self.task == "regression" else int(train.y.max()) + 1)
        target = (train.y - self.mean) / self.std if self.task == "regression" else train.y
        dtype = torch.float32 if self.task == "regression" else torch.int64
        target = torch.tensor(target, dtype=dtype, device=self.device)
        optimizer = torch.optim.AdamW(
            self.model.parameters(), lr=self.learning_rate, weight_decay=self.weight_decay
        )
        validation_inputs = self._inputs(validation.X)
        metric = METRICS[self.metric or ("rmse" if self.task == "regression" else "accuracy")]
        y_true = validation.y[:, None] if self.task == "regression" else validation.y
        best_error, best_state, self.best_epoch, self.epoch_seconds = np.inf, None, 0, []
        for epoch in range(1, self.max_epochs + 1):
            started = time.perf_counter()
            self._train_epoch(inputs, target, optimizer)
            error = metric.error(y_true, self._predict(validation_inputs))
            if error < best_error:
                best_error, self.best_epoch = error, epoch
                best_state = copy.deepcopy(self.model.state_dict())
            self.epoch_seconds.append(time.perf_counter() - started)
            if self.patience and epoch - self.best_epoch >= self.patience:
                break
        self.model.load_state_dict(best_state)
        return self

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        """Probabilities (rows, classes), or values (rows, 1)."""
        return self._predict(self._inputs(X))

    def _fit_preprocessing(self, train: Rows) -> None:
        distinct = train.X.nunique()
        numeric = train.X.select_dtypes("number").columns
        self.numeric = [name for name in numeric if distinct[name] > 2]
        self.categorical = [c for c in train.X if c not in self.numeric and distinct[c] > 1]
        if self.numeric:
            values = train.X[self.numeric].to_numpy(np.float64)
            self.quantiles = QuantileTransformer(
                n_quantiles=max(min(len(values) // 30, 1000), 10),
                output_distribution="normal",
                subsample=None,
            ).fit(values + np.random.default_rng(0).normal(0, 1e-5, values.shape))
        self.cardinalities = []
        if self.categorical:
            self.ordinals = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
            self.ordinals.fit(train.X[self.categorical].map(str))
            # The package refuses unseen levels, so columns that may have some get a spare one.
            self.cardinalities = [len(c) + (len(c) > 2) for c in self.ordinals.categories_]
        self.mean, self.std = train.y.mean(), train.y.std()

    def _inputs(self, X: pd.DataFrame) -> list[torch.Tensor | None]:
        numeric = categorical = None
        if self.numeric:
            values = np.nan_to_num(self.quantiles.transform(X[self.numeric].to_numpy(np.float64)))
            numeric = torch.tensor(values, dtype=torch.float32, device=self.device)
        if self.categorical:
            codes = self.ordinals.transform(X[self.categorical].map(str)) % self.cardinalities
            categorical = torch.tensor(codes, dtype=torch.int64, device=self.device)
        return [numeric, categorical]

    def _build(self, numeric: torch.Tensor | None, d_out: int) -> None:
        embeddings = None
        if numeric is not None and self.embedding == "piecewise":
            bins = rtdl_num_embeddings.compute_bins(numeric.cpu(), n_bins=self.n_bins)
            embeddings = rtdl_num_embeddings.PiecewiseLinearEmbeddings(
                bins, self.d_embedding, activation=False, version="B"
            )
        self.model = tabm.TabM.make(
            n_num_features=len(self.numeric),
            cat_cardinalities=self.cardinalities,
            d_out=d_out,
            num_embeddings=embeddings,
            arch_type=ARCHITECTURES[self.variant],
            k=self.k,
            n_blocks=self.n_blocks,
            d_block=self.d_block,
            dropout=self.dropout,
        ).to(self.device)
        self.network = torch.compile(self.model) if self.compile else self.model

    def _forward(self, inputs: list[torch.Tensor | None], rows: torch.Tensor) -> torch.Tensor:
        with torch.autocast(self.device, torch.bfloat16, enabled=self.autocast):
            return self.network(*(None if x is None else x[rows] for x in inputs)).float()

    def _train_epoch(
        self, inputs: list[torch.Tensor | None], target: torch.Tensor, optimizer: torch.optim.AdamW
    ) -> None:
        self.model.train()
        shape = (len(target),) if self.share_batches else (len(target), self.k)
        for rows in torch.rand(shape, device=self.device).argsort(0).split(self.batch_size):
            outputs = self._forward(inputs, rows).flatten(0, 1)
            y_true = target[rows].view(len(rows), -1).expand(-1, self.k).flatten()
            if self.task == "regression":
                loss = functional.mse_loss(outputs[:, 0], y_true)
            else:
                loss = functional.cross_entropy(outputs, y_true)
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
            optimizer.step()

    @torch.no_grad()
    def _predict(self, inputs: list[torch.Tensor | None]) -> np.ndarray:
        self.model.eval()
        n_rows = len(next(x for x in inputs if x is not None))
        # The example's 8,096 rows at a time, unless one-hot columns would exhaust the memory.
        size = 8096 if sum(self.cardinalities) < 2000 else self.batch_size
        batches = torch.arange(n_rows, device=self.device).split(size)
        outputs = torch.cat([self._forward(inputs, rows) for rows in batches]).cpu()
        if self.task == "regression":
            return outputs.mean(1).double().numpy() * self.std + self.mean
        return outputs.softmax(-1).mean(1).numpy()
