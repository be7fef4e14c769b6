"""Trompt (Chen et al., 2023): prompts weigh the features anew for each row, cell after cell."""

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from tabmkit.baselines.networks.fitting import network
from tabmkit.baselines.networks.inputs import Categories, Features
from tabmkit.baselines.networks.layers import LayerNorm
from tabmkit.nn import LinearReLUEmbedding
from tabmkit.nn.initialisation import uniform

# The most values of (rows, prompts, features, d) that exist at once.
CHUNK_VALUES = 2**21


class Expansion(nn.Module):
    """Gives each prompt its own version of the features, and sums these by their importances.

    A version is x + GroupNorm(ReLU(w x + b)), with the prompts as channels in two groups.
    """

    undecayed = ("gain", "shift")

    def __init__(self, n_prompts: int) -> None:
        super().__init__()
        if n_prompts % 2:
            raise ValueError(f"n_prompts must be even, not {n_prompts}.")
        self.weight = uniform(n_prompts, 1, 1, fan_in=1)
        self.bias = uniform(n_prompts, 1, 1, fan_in=1)
        self.gain = nn.Parameter(torch.ones(n_prompts, 1))
        self.shift = nn.Parameter(torch.zeros(n_prompts, 1))

    def forward(self, x: Tensor, importances: Tensor) -> Tensor:
        """(rows, prompts, d) from x (rows, features, d) and (rows, prompts, features)."""
        size = max(CHUNK_VALUES // (len(self.weight) * x[0].numel()), 1)
        if len(x) <= size:
            return self._pooled(x, importances)
        chunks = zip(x.split(size), importances.split(size), strict=True)
        # Recomputed in the backward pass, so that training too holds one chunk at a time.
        return torch.cat([checkpoint(self._pooled, *c, use_reentrant=False) for c in chunks])

    def _pooled(self, x: Tensor, importances: Tensor) -> Tensor:
        expanded = torch.addcmul(self.bias, self.weight, x[:, None]).relu_()
        groups = expanded.view(len(x), 2, -1)
        mean = groups.mean(2, keepdim=True)
        variance = groups.square().mean(2, keepdim=True) - mean.square()
        # Importances sum to 1, so normalising after the sum gives the same, on fewer values.
        pooled = (importances[:, :, None] @ expanded).view(len(x), 2, -1)
        normalised = (pooled - mean) * (variance.clamp(min=0) + 1e-5).rsqrt()
        return importances @ x + normalised.view(len(x), -1, x.shape[2]) * self.gain + self.shift


class Cell(nn.Module):
    def __init__(self, features: Features, n_prompts: int, d: int) -> None:
        super().__init__()
        self.prompts = nn.Parameter(0.01 * torch.randn(n_prompts, d))
        self.columns = nn.Parameter(0.01 * torch.randn(features.n_features, d))
        self.prompt_norm, self.column_norm = LayerNorm(d), LayerNorm(d)
        self.fuse = nn.Linear(2 * d, d)
        self.numbers = LinearReLUEmbedding(features.n_numeric, d)
        self.numbers.undecayed = ("weight",)
        self.categories = Categories(features.cardinalities, d)
        self.number_norm, self.category_norm = LayerNorm(d), LayerNorm(d)
        self.expansion = Expansion(n_prompts)

    def forward(self, numeric: Tensor, categorical: Tensor, state: Tensor) -> Tensor:
        numbers = self.number_norm(self.numbers(numeric))
        x = torch.cat([numbers, self.category_norm(self.categories(categorical))], 1)
        return self.expansion(x, self.importances(state).expand(len(x), -1, -1))

    def importances(self, state: Tensor) -> Tensor:
        """(rows, prompts, features), summing to 1 over the features."""
        fused = self.fuse(torch.cat([self.prompt_norm(self.prompts).expand_as(state), state], -1))
        return ((fused + self.prompts + state) @ self.column_norm(self.columns).T).softmax(-1)


class Trompt(nn.Module):
    """In training every cell's output has a loss of its own. Prediction averages them."""

    def __init__(
        self, features: Features, *, n_blocks: int = 6, n_prompts: int = 128, d_token: int = 128
    ) -> None:
        super().__init__()
        self.start = nn.Parameter(0.01 * torch.randn(1, n_prompts, d_token))
        self.cells = nn.ModuleList(Cell(features, n_prompts, d_token) for _ in range(n_blocks))
        self.prompt_weight = nn.Linear(d_token, 1)
        self.head = nn.Sequential(
            nn.Linear(d_token, d_token),
            nn.ReLU(),
            LayerNorm(d_token),
            nn.Linear(d_token, features.d_out),
        )

    def forward(self, numeric: Tensor, categorical: Tensor) -> Tensor:
        state: Tensor = self.start
        summaries = []
        for cell in self.cells:
            state = cell(numeric, categorical, state)
            summaries.append(self.prompt_weight(state).softmax(1).mT @ state)
        outputs = self.head(torch.cat(summaries, 1))
        return outputs if self.training else outputs.mean(1, keepdim=True)


# The TabM paper did not tune this model.
MODEL = network(Trompt, defaults={"learning_rate": 3e-4})
