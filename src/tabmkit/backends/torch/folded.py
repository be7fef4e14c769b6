"""`nn.TabM` rearranged for speed. Tests hold its outputs and gradients to that module's.

The members come first in every shape, so that a layer is one batched product. The adapters are
folded into the weight, wide one-hot features are looked up, and so are the bins of a piecewise
embedding.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from tabmkit import nn
from tabmkit.backends.torch import devices
from tabmkit.backends.torch.rows import Rows
from tabmkit.backends.torch.step import TorchStep
from tabmkit.network.spec import NetworkSpec

# On a GPU, look-ups of one level contend, so one-hot features up to this mean width are multiplied.
LEVELS_PER_LOOKUP_ON_GPU = 1000


class Block(NamedTuple):
    """As `network.spec.Layer`. A variant may lack the adapters."""

    weight: Any
    bias: Any
    r: Tensor | None
    s: Tensor | None


class Folded:
    """Maps inputs (k or 1, batch, features) to outputs (k, batch, d_out).

    The embedding and the dropout are the module's. All other weights are given by their names in
    `spec`, and the products are made in their precision.
    """

    def __init__(self, module: nn.TabM, spec: NetworkSpec) -> None:
        self.module, self.spec, device = module, spec, module.head.weight.device
        self.is_gpu = devices.is_gpu(device)
        self.embed: Any = module.embedding
        if isinstance(module.embedding, nn.PiecewiseLinearEmbedding):
            self.embed = Bins(module.embedding)
        sizes = torch.tensor(spec.cardinalities, dtype=torch.int64)
        starts = sizes.cumsum(0) - sizes
        is_wide = spec.d_embedded + starts >= spec.d_dense
        if self.is_gpu and sizes[is_wide].sum() <= LEVELS_PER_LOOKUP_ON_GPU * is_wide.sum():
            is_wide[:] = False
        self.n_narrow, self.n_wide_levels = int((~is_wide).sum()), int(sizes[is_wide].sum())
        self.d_multiplied = spec.d_in - self.n_wide_levels
        self.n_padding = devices.padding(self.d_multiplied, device)
        # Where each feature's levels start among the narrow levels, or among the wide ones.
        self.starts = (starts - is_wide * sizes[~is_wide].sum()).to(device)

    def __call__(self, weights: Mapping[str, Tensor], numeric: Tensor, codes: Tensor) -> Tensor:
        x = numeric if self.embed is None else self.embed(numeric).flatten(-2)
        x = x.to(weights["head.weight"].dtype)
        for depth in range(self.spec.n_blocks):
            names = (f"blocks.{depth}.{name}" for name in Block._fields)
            block = Block(*map(weights.get, names))
            x = self._linear(x, block) if depth else self._first_linear(x, codes, block)
            x = self.module.dropout(x.relu_())
        return x.bmm(weights["head.weight"]) + weights["head.bias"][:, None]

    def _first_linear(self, x: Tensor, codes: Tensor, block: Block) -> Tensor:
        weight, r, n, looked_up = block.weight, block.r, self.n_narrow, None
        if codes.shape[-1]:
            places, is_set = codes.clamp(min=0) + self.starts, (codes >= 0).to(x.dtype)
        if n_more := self.d_multiplied + self.n_padding - x.shape[-1]:
            one_hot = x.new_zeros(*x.shape[:2], n_more)
            if n:
                one_hot.scatter_add_(-1, places[..., :n], is_set[..., :n])
            x = torch.cat([x, one_hot], -1)
        if self.n_wide_levels:
            sizes = [self.d_multiplied, self.n_wide_levels]
            weight, table = weight.split(sizes)
            r, scales = (None, None) if r is None else r.split(sizes, 1)
            looked_up = self._look_up(table, scales, places[..., n:], is_set[..., n:])
        if self.n_padding:
            weight = functional.pad(weight, (0, 0, 0, self.n_padding))
            r = None if r is None else functional.pad(r, (0, self.n_padding))
        return self._linear(x, block._replace(weight=weight, r=r), looked_up)

    def _look_up(self, table: Tensor, r: Tensor | None, places: Tensor, is_set: Tensor) -> Tensor:
        """(one_hot * r) @ table, in full precision since many rows add to one level's gradient."""
        precise = self.module.head.bias.dtype
        if r is not None:
            places = places.expand(self.spec.k, -1, -1)
            is_set = is_set * r.to(precise).gather(1, places.flatten(1)).view(places.shape)
        bags, scales = places.flatten(0, 1), is_set.to(precise).flatten(0, 1)
        if self.is_gpu:  # where the backward pass of `embedding_bag` may wait for the host
            rows = table.to(precise).index_select(0, bags.flatten()).unflatten(0, bags.shape)
            sums = (rows * scales[..., None]).sum(1)
        else:
            sums = functional.embedding_bag(
                bags, table.to(precise), per_sample_weights=scales, mode="sum"
            )
        return sums.to(table.dtype).unflatten(0, places.shape[:2])

    def _linear(self, x: Tensor, block: Block, looked_up: Tensor | None = None) -> Tensor:
        """((x * r) @ weight + looked_up) * s + bias"""
        weight, bias = block.weight, block.bias[..., None, :]
        r, s = (None if scale is None else scale[:, None] for scale in (block.r, block.s))
        if weight.ndim == 2 and (s is None or x.shape[1] * sum(weight.shape) < weight.numel()):
            # Nothing to fold, or the members' weights would outgrow their activations.
            x = (x if r is None else x * r) @ weight
            x = x if looked_up is None else x + looked_up
            return x + bias if s is None else torch.addcmul(bias, x, s)
        if s is not None:
            weight = weight * (s if r is None else r.mT.bmm(s))
            bias = bias if looked_up is None else torch.addcmul(bias, looked_up, s)
        return torch.baddbmm(bias, x.expand(self.spec.k, -1, -1), weight)


class Bins:
    """A piecewise-linear embedding, as its value at the start of x's bin and its rise there."""

    def __init__(self, embedding: nn.PiecewiseLinearEmbedding) -> None:
        self.embedding, edges = embedding, embedding.edges
        position = torch.arange(edges.shape[1] - 1, device=edges.device)
        self.left, self.width = edges[:, :-1].contiguous(), edges.diff()
        self.inner = edges[:, 1:-1].where(position[1:] < embedding.n_bins[:, None], torch.inf)
        self.is_below = (position < position[:, None]).to(edges.dtype).expand(len(edges), -1, -1)

    def __call__(self, x: Tensor) -> Tensor:
        steps, weight = self.embedding.steps, self.embedding.weight[:, None]
        line = torch.addcmul(self.embedding.bias[:, None], weight, self.left[..., None])
        # A product, since a GPU adds up a running sum one term after another.
        start = torch.baddbmm(line, self.is_below, steps)
        rise = torch.addcmul(steps, weight, self.width[..., None])

        columns = x.flatten(0, -2).T.contiguous()
        bins = torch.searchsorted(self.inner, columns, right=True)
        fill = (columns - self.left.gather(1, bins)) / self.width.gather(1, bins)
        bins = bins.T.contiguous()[..., None].expand(-1, -1, steps.shape[2])
        start, rise = (table.transpose(0, 1).gather(0, bins) for table in (start, rise))
        return torch.addcmul(start, rise, fill.T[..., None]).unflatten(0, x.shape[:-1])


class FoldedStep(TorchStep):
    """The step of a TabM, with its products in `dtype`."""

    def __init__(self, module: nn.TabM, *args: Any, **keywords: Any) -> None:
        super().__init__(module, *args, **keywords)
        self.folded = Folded(module, keywords["spec"])
        self.tensors = dict(self.parameters.tensors)
        # Rounded copies stand in for the weights, so that one call renews them all.
        self.lowered = self.values.to(self.dtype)
        if self.lowered is not self.values:
            for name, tensor in self.parameters.by_name(self.lowered).items():
                if not name.startswith(("embedding.", "head.bias")):
                    self.tensors[name] = tensor.requires_grad_()

    def _forward(self, rows: Rows, indices: Tensor) -> Tensor:
        if self.lowered is not self.values:
            self.lowered.data.copy_(self.values)
        return self.folded(self.tensors, rows.numeric[indices], rows.categorical[indices])

    def _backward(self, loss: Tensor) -> None:
        gradients = torch.autograd.grad(loss, list(self.tensors.values()))
        flat = [gradient.to(self.dtype).flatten() for gradient in gradients]
        self.parameters.gradients.copy_(torch.cat(flat))
