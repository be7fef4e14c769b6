"""All of a module's parameters in one flat buffer, ordered by how they are optimised."""

import torch
from torch import Tensor, nn

from tabmkit.backends.torch.modules import module_name
from tabmkit.network.spec import NetworkSpec


class FlatParameters:
    """Moves parameters and gradients into `values` and `gradients`, of which they become views.

    The order is Muon's matrices, the levels of wide features, what else is decayed, the bins'
    steps, and what is not decayed. Names and roles are those of `spec`. Without one, all is
    decayed but the biases and what a module lists as `undecayed`.
    """

    def __init__(self, module: nn.Module, spec: NetworkSpec | None, *, muon: bool) -> None:
        roles: dict[str, dict[str, Tensor]] = {
            role: {} for role in ("matrix", "decayed", "bins", "undecayed")
        }
        if spec is None:
            for path, parameter in module.named_parameters():
                owner, _, name = path.rpartition(".")
                undecayed = "bias", *getattr(module.get_submodule(owner), "undecayed", ())
                roles["undecayed" if name in undecayed else "decayed"][path] = parameter
        else:
            # The first layer comes last, so that its looked-up rows adjoin AdamW's share.
            for name, _, role, *_ in reversed(spec.parameters()):
                role = "decayed" if role == "matrix" and not muon else role
                roles[role][name] = module.get_parameter(module_name(spec, name))
        parameters = {name: tensor for role in roles.values() for name, tensor in role.items()}

        self.tensors = parameters
        self.values = torch.cat([tensor.detach().flatten() for tensor in parameters.values()])
        self.gradients = torch.zeros_like(self.values)
        self.places: dict[str, tuple[slice, torch.Size]] = {}
        start = 0
        for name, tensor in parameters.items():
            span = slice(start, start + tensor.numel())
            tensor.data = self.values[span].view_as(tensor)
            tensor.grad = self.gradients[span].view_as(tensor)
            self.places[name], start = (span, tensor.shape), span.stop

        self.matrix_shapes = [tuple(matrix.shape) for matrix in roles["matrix"].values()]
        if spec and muon:
            *members, _, d_out = self.matrix_shapes[-1]
            self.matrix_shapes[-1] = (*members, spec.d_dense, d_out)
        n_matrix = sum(torch.Size(shape).numel() for shape in self.matrix_shapes)
        undecayed_start = start - sum(tensor.numel() for tensor in roles["undecayed"].values())
        bins_start = undecayed_start - sum(tensor.numel() for tensor in roles["bins"].values())
        self.matrices = slice(0, n_matrix)
        self.levels = slice(n_matrix, sum(tensor.numel() for tensor in roles["matrix"].values()))
        self.decayed = slice(self.levels.stop, bins_start)
        self.bins = slice(bins_start, undecayed_start)
        self.undecayed = slice(undecayed_start, start)

    def by_name(self, flat: Tensor) -> dict[str, Tensor]:
        """Each parameter's part of a tensor that is laid out like `values`."""
        return {name: flat[span].view(shape) for name, (span, shape) in self.places.items()}
