import pytest
import torch
from torch.testing import assert_close

from ellipsefit.config import BranchConfig
from ellipsefit.nn import EllipseNet


@pytest.mark.parametrize("fine", [0, 32])
def test_the_voters_are_the_best_of_all_cells(fine):
    torch.manual_seed(0)
    network = EllipseNet(BranchConfig().with_changes(classes=["a", "b"], network={"fine": fine}))
    head, maps = network.head, network(255 * torch.rand(2, 64, 96, 3))
    cells = head(maps)
    limit = cells.logits.amax(2).quantile(0.7)
    image, cell = (cells.logits.amax(2) > limit).nonzero().T
    expected = torch.column_stack(
        [image, cells.anchors[cell], cells.logits[image, cell], cells.embeddings[image, cell]]
    )

    voters = head.select_voters(maps, (64, 96), limit)
    rows = torch.column_stack([voters.image, voters.anchors, voters.logits, voters.embeddings])
    assert_close(torch.tensor(sorted(rows.tolist())), torch.tensor(sorted(expected.tolist())))
