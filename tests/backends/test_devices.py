import pytest
import torch

from tabmkit.backends.torch.devices import choose_dtype
from tabmkit.backends.torch.distributed import choose_backend

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("instructions", "expected"),
    [
        pytest.param(["sse4a", "avx512_bf16"], torch.bfloat16, id="Zen 4"),
        pytest.param(["sse4a", "avx2"], torch.float32, id="Zen 3"),
        pytest.param(["avx512_bf16", "amx_bf16"], torch.bfloat16, id="Sapphire Rapids"),
        pytest.param(["avx512_bf16"], torch.float32, id="Xeon whose host hides AMX"),
        pytest.param(["neon", "bf16"], torch.float32, id="Arm"),
    ],
)
def test_bfloat16_is_chosen_only_where_it_is_quicker(monkeypatch, instructions, expected):
    capabilities = dict.fromkeys(instructions, True)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities, raising=False)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    assert choose_dtype("auto", CPU) == expected
    assert choose_dtype("bfloat16", CPU) == torch.bfloat16


@pytest.mark.parametrize(
    "has_gpu, has_nccl, expected",
    [(True, True, "cpu:gloo,cuda:nccl"), (True, False, "gloo"), (False, True, "gloo")],
)
def test_nccl_is_used_only_where_pytorch_has_it(has_gpu, has_nccl, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: has_nccl)
    assert choose_backend() == expected
