import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision import ops

from sar_detect.training.box_metrics import METRICS, mmd, mmd_squared

PAIRS = [
    ([50, 50, 20, 30], [50, 50, 20, 30]),
    ([53, 46, 24, 22], [50, 50, 20, 30]),
    ([50, 50, 60, 70], [50, 50, 20, 30]),
    ([17, 11, 6, 5], [10, 10, 6, 6]),  # tiny, and not touching
    ([90, 50, 40, 8], [100, 55, 12, 44]),
]
place, side = st.floats(0, 100), st.floats(1, 80)
boxes = st.tuples(place, place, side, side).map(lambda box: torch.tensor([box], dtype=torch.float64))


def sampled_mmd_squared(box, truth, count=512):
    """The paper's equations 1 to 9, to the letter, but for the factor of 2 in equation 9."""
    # Equations 1, 4 and 5: points of each box, from the Gaussian whose deviations are its semi-axes.
    unit = torch.quasirandom.SobolEngine(4, scramble=True, seed=0).draw(count, dtype=torch.float64)
    normal = torch.special.ndtri(unit)
    points = torch.cat([box[:2] + box[2:] / 2 * normal[:, :2], truth[:2] + truth[2:] / 2 * normal[:, 2:]])
    # Equations 2 and 3, for x and for y, with the longer semi-axis as the bandwidth; then equation 8.
    sigma = max(truth[2] / 2, truth[3] / 2)
    k_x, k_y = (torch.exp(-((along[:, None] - along) ** 2) / (2 * sigma**2)) for along in points.T)
    # Equation 9. A trace meets each mixed pair twice, so each has -1/mn.
    is_first = torch.arange(2 * count) < count
    l_matrix = torch.where(is_first[:, None] == is_first, 1.0, -1.0).double() / count**2
    return torch.einsum("ij,ji", k_x * k_y, l_matrix)  # equation 7: tr(KL)


@pytest.mark.parametrize(("box", "truth"), PAIRS)
def test_the_closed_form_and_its_gradient_agree_with_the_sampled_equations(box, truth):
    box, truth = torch.tensor(box, dtype=torch.float64, requires_grad=True), torch.tensor(truth).double()
    closed, sampled = mmd_squared(box, truth), sampled_mmd_squared(box, truth)
    assert closed.item() == pytest.approx(sampled.item(), abs=0.002)
    (ours,), (theirs,) = torch.autograd.grad(closed, box), torch.autograd.grad(sampled, box)
    assert ours.numpy() == pytest.approx(theirs.numpy(), rel=0.02, abs=2e-4)


def test_mmd_charges_for_a_wrong_size_about_as_for_a_wrong_place():
    truth = torch.tensor([0.0, 0, 12, 18])
    at_half_iou = torch.tensor(
        [[4.0, 0, 12, 18], [0, 6, 12, 18], [0, 0, 6, 18], [0, 0, 12, 9], [0, 0, 24, 18]]
    )
    assert METRICS["iou"](at_half_iou, truth).numpy() == pytest.approx(0.5)
    losses = 1 - mmd(at_half_iou, truth)
    assert losses.max() < 2.5 * losses.min()


def test_mmd_pulls_a_box_onto_a_person_whom_it_does_not_touch():
    box, truth = torch.tensor([18.0, 13, 5, 5], requires_grad=True), torch.tensor([10.0, 10, 6, 8])
    assert METRICS["iou"](box, truth) == 0
    optimizer = torch.optim.Adam([box], 0.1)
    for _ in range(250):
        optimizer.zero_grad()
        (1 - mmd(box, truth)).backward()
        optimizer.step()
    assert box.detach().numpy() == pytest.approx(truth.numpy(), abs=0.3)


@given(boxes, boxes, st.floats(0.1, 10))
def test_mmd_lies_from_0_to_1_at_any_scale(box, truth, scale):
    assert 0 <= mmd(box, truth) <= 1
    assert mmd(box * scale, truth * scale).item() == pytest.approx(mmd(box, truth).item(), abs=1e-5)


@given(boxes, boxes)
def test_overlap_metrics_agree_with_torchvision(box, truth):
    references = {
        "iou": ops.box_iou,
        "giou": ops.generalized_box_iou,
        "diou": ops.distance_box_iou,
        "ciou": ops.complete_box_iou,
    }
    corners = [ops.box_convert(each, "cxcywh", "xyxy") for each in (box, truth)]
    for name, reference in references.items():
        assert METRICS[name](box, truth).item() == pytest.approx(reference(*corners).item(), abs=1e-5)


def test_nwd_is_the_wasserstein_distance_of_wang_et_al():
    # The centres are 5 px apart, and the half sides differ by 0 and 12, which makes 13.
    similarity = METRICS["nwd"](torch.tensor([3.0, 4, 10, 34]), torch.tensor([0.0, 0, 10, 10]))
    assert similarity.item() == pytest.approx(math.exp(-13 / 12.8))


@pytest.mark.parametrize("name", METRICS)
def test_equal_boxes_score_one_with_finite_gradients(name):
    box = torch.tensor([[40.0, 30, 9, 21]], requires_grad=True)
    similarity = METRICS[name](box, box.detach())
    similarity.backward()
    assert similarity.item() == pytest.approx(1, abs=1e-3)
    assert np.isfinite(box.grad.numpy()).all()
