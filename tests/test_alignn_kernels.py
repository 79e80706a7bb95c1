"""The GPU's kernels, as far as they can be checked without a GPU."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from al_workflows.models.alignn import training
from al_workflows.models.alignn.forward import Gate, gated_sum
from al_workflows.models.alignn.groups import TableGroups
from al_workflows.models.alignn.steps import Links


def test_a_tables_gradient_is_summed_over_crowded_and_empty_entries():
    torch.manual_seed(0)
    places = torch.cat([torch.rand(300) * 4, torch.zeros(192), torch.full([500], 8.0)])
    rows, table = torch.randn(len(places), 3), torch.zeros(12, 3, requires_grad=True)
    torch.lerp(table[places.long()], table[places.long() + 1], places.frac()[:, None]).backward(rows)
    torch.testing.assert_close(TableGroups.of(places, 12).add_up(rows), table.grad, atol=1e-4, rtol=0)


def compare_with_plain_torch():
    from al_workflows.models.alignn.fused_cuda import StepSums

    torch.manual_seed(0)
    links = Links(torch.randint(6, [20]), torch.randint(5, [20]), torch.randint(1, 4, [20]).float())
    shapes = Gate((6, 4, 24), (20, 24), (9, 24), (24,), (24,))
    whole = Gate(*(torch.randn(shape, requires_grad=True) for shape in shapes))
    for missing in ([], ["by_edge"], ["table", "scale", "shift"]):
        gate, results = whole._replace(**dict.fromkeys(missing)), []
        places = None if gate.table is None else torch.rand(20) * 8
        for gather in (StepSums(), gated_sum):
            outputs = [each for each in gather(gate, links, places) if each is not None]
            loss = sum(each.square().sum() for each in outputs)
            results.append(
                [*outputs, *torch.autograd.grad(loss, [part for part in gate if part is not None])]
            )
        torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_the_kernels_match_plain_torch_in_tritons_interpreter():
    pytest.importorskip("triton", "3.9")  # the interpreter of 3.6 fails with NumPy 2.4
    # Triton reads this variable when it is imported.
    subprocess.run([sys.executable, __file__], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)


@pytest.mark.parametrize(("capability", "warning"), [((7, 0), ""), ((9, 0), "no C compiler")])
def test_plain_torch_serves_where_triton_cannot(capability, warning, monkeypatch, caplog):
    triton = pytest.importorskip("triton")
    from al_workflows.models.alignn import fused_cuda

    def fail():
        raise RuntimeError("no C compiler")

    monkeypatch.setattr(fused_cuda, "compiles_for", fused_cuda.compiles_for.__wrapped__)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(
        triton.runtime, "driver", SimpleNamespace(active=SimpleNamespace(get_current_target=fail))
    )
    assert training._fastest_gated_sum(torch.device("cuda")) is gated_sum
    assert caplog.text.rpartition("here: ")[2].strip() == warning


if __name__ == "__main__":
    compare_with_plain_torch()
