import pytest
import torch

from v3reg_ros.geometry.sorting import largest, unique


@pytest.mark.parametrize("seed", range(3))
def test_they_agree_with_pytorchs_own(seed):
    torch.manual_seed(seed)
    keys, values = torch.randint(-50, 50, (300,)) << 40, torch.randn(20, 31)[:, :-1]
    assert all(map(torch.equal, unique(keys), torch.unique(keys, return_inverse=True)))
    for count in (1, 7, 30):
        assert torch.equal(largest(values, count).sort().values, values.topk(count).indices.sort().values)
