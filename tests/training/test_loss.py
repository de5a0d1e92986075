import numpy as np
import pytest
import torch

from sar_detect.boxes import from_centres
from sar_detect.models.spec import ModelSpec
from sar_detect.runtime.heads import AnchorHead
from sar_detect.training.batch import IGNORED, NO_ID, PERSON, Batch
from sar_detect.training.box_metrics import METRICS
from sar_detect.training.loss import POSITIVES_PER_PERSON, DetectionLoss, fit_anchors
from sar_detect.training.mining import Observations, updated_false_alarms, updated_person_scores
from tests.training.drawn import model_recipe

ANCHORS = (((8, 10), (14, 12), (16, 22)), ((30, 24), (28, 40), (50, 46)))


def loss_for(levels=1, **changes):
    return DetectionLoss((8, 16)[:levels], ANCHORS[:levels], model_recipe(**changes), torch.device("cpu"))


def batch_with(boxes, **changes):
    """One 64 px crop, which shows photo 7 from (100, 200) at half size."""
    count = len(boxes)
    return Batch(
        images=torch.zeros(1, 64, 64, 3, dtype=torch.uint8),
        regions=torch.zeros(1, 16, 16, dtype=torch.uint8),
        crop_weights=torch.ones(1),
        photo_ids=torch.tensor([7]),
        to_photo=torch.tensor([[[2.0, 0, 100], [0, 2, 200]]]),
        boxes=torch.tensor(boxes, dtype=torch.float32).reshape(-1, 4),
        box_crops=torch.zeros(count, dtype=torch.long),
        box_weights=torch.ones(count),
        person_ids=torch.arange(count),
    )._replace(**changes)


def quiet_maps(*loud_cells):
    """Every box is its anchor, and scores nothing but the first anchor of each (row, column) given."""
    maps = torch.zeros(1, 15, 8, 8)
    maps[:, 4::5] = -20
    for row, column in loud_cells:
        maps[0, 4, row, column] = 3
    return [maps]


def random_maps(levels=1, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(1, 15, side, side, generator=generator) for side in (8, 4)[:levels]]


def test_training_decodes_as_the_runtime_does():
    maps = random_maps(levels=2)
    boxes, logits = loss_for(levels=2).decode(maps)
    decoded = AnchorHead(ModelSpec((8, 16), ANCHORS)).decode([m.numpy() for m in maps], (64, 64), 1e-6)
    assert decoded.xyxy == pytest.approx(from_centres(*np.split(boxes[0].numpy(), 2, 1)), abs=1e-3)
    assert decoded.scores == pytest.approx(logits[0].sigmoid().numpy(), abs=1e-6)


@pytest.mark.parametrize("metric", METRICS)
def test_a_person_gets_the_most_similar_of_the_slots_that_can_reach_them(metric):
    loss, batch = loss_for(levels=2, assign=metric), batch_with([[29, 22, 15, 19]])
    slots, held = loss.assign(batch)
    stretch = batch.boxes[:, 2:] / loss.priors[:, 2:]
    can_reach = ((loss.priors[:, :2] - batch.boxes[:, :2]).abs() < loss.slot_strides).all(1)
    can_reach &= ((stretch > 0.25) & (stretch < 4)).all(1)
    similarity = METRICS[metric](loss.priors, batch.boxes)
    best = similarity[can_reach].topk(POSITIVES_PER_PERSON).values
    assert can_reach[slots[held]].all()
    assert similarity[slots[held]].numpy() == pytest.approx(best.numpy())


def test_neighbours_share_no_slot_and_somebody_in_a_corner_has_some():
    slots, held = loss_for().assign(batch_with([[26, 28, 10, 20], [33, 29, 12, 20], [2, 62, 6, 6]]))
    assert held.any(1).all()
    assert len(slots[held].unique()) == held.sum()


def test_a_false_alarm_is_punished_on_ground_but_not_in_an_ignore_region():
    batch, maps = batch_with([]), quiet_maps((2, 5))
    assert loss_for()(maps, batch).losses["score"].item() == pytest.approx(np.log1p(np.exp(3)), abs=1e-4)
    batch.regions[0, 4:6, 10:12] = IGNORED
    outcome = loss_for()(maps, batch)
    assert outcome.losses["score"] < 1e-4
    assert outcome.alarm_scores < 1e-4


def test_a_pseudo_label_pulls_in_proportion_to_its_weight():
    loss, batch = loss_for(), batch_with([[12, 12, 14, 14], [44, 44, 14, 14]])
    maps = quiet_maps()[0].requires_grad_()
    sum(loss([maps], batch._replace(box_weights=torch.tensor([1, 0.25]))).losses.values()).backward()
    sure, doubtful = maps.grad[..., :4, :4].abs().sum(), maps.grad[..., 4:, 4:].abs().sum()
    assert (doubtful / sure).item() == pytest.approx(0.25, abs=1e-3)


@pytest.mark.parametrize("metric", METRICS)
def test_descending_the_loss_boxes_the_person(metric):
    loss, batch = loss_for(box_loss={metric: 2}), batch_with([[29, 22, 13, 19]])
    maps = torch.zeros(1, 15, 8, 8, requires_grad=True)
    optimizer = torch.optim.Adam([maps], 0.1)
    for _ in range(40):
        optimizer.zero_grad()
        sum(loss([maps], batch).losses.values()).backward()
        optimizer.step()
    boxes, logits = loss.decode([maps])
    assert (logits > 0).sum() == POSITIVES_PER_PERSON
    assert METRICS["iou"](boxes[logits > 0], batch.boxes).mean() > 0.8


def test_distillation_is_nil_for_the_teacher_itself_and_leads_towards_it():
    loss, batch, teacher = loss_for(), batch_with([]), random_maps()
    student = random_maps(seed=1)[0].requires_grad_()
    apart = loss([student], batch, teacher).losses["distil"]
    assert abs(loss(teacher, batch, teacher).losses["distil"]) < apart / 500
    apart.backward()
    assert torch.equal(student.grad[:, 4::5].sign(), (student - teacher[0])[:, 4::5].sign())


def test_misses_and_false_alarms_are_mined_with_their_places_in_the_photo():
    batch = batch_with([[12, 12, 8, 10], [12, 44, 8, 10], [44, 44, 8, 10]])
    batch = batch._replace(person_ids=torch.tensor([0, 2, NO_ID]))
    batch.regions[0, 2:4, 2:4] = PERSON
    seen = Observations.from_step(batch, loss_for()(quiet_maps((1, 1), (2, 5)), batch))
    scores = updated_person_scores(np.array([0.1, 0.7, 0.9, np.nan]), seen)
    assert scores == pytest.approx([0.953, 0.7, 0, np.nan], abs=1e-3, nan_ok=True)
    alarms = updated_false_alarms(np.empty((0, 5)), seen)
    assert alarms == pytest.approx(np.array([[7, 188, 240, 2 * 80**0.5, 0.953]]), abs=1e-3)


def test_a_false_alarm_is_kept_once_and_fades_when_it_no_longer_fools():
    def seen(*alarms):
        return Observations(torch.empty(0), torch.empty(0), torch.tensor(alarms).reshape(-1, 5))

    first = seen([3, 70, 70, 16, 0.6], [3, 72, 71, 17, 0.8], [NO_ID, 9, 9, 16, 0.9])
    alarms = updated_false_alarms(np.empty((0, 5)), first)
    assert alarms == pytest.approx(np.array([[3, 72, 71, 17, 0.8]]))
    for _ in range(8):
        alarms = updated_false_alarms(alarms, seen())
    assert not len(alarms)


def test_k_means_finds_the_sizes_and_gives_the_small_ones_to_the_fine_level():
    noise = np.random.default_rng(0).uniform(0.97, 1.03, (300, 2))
    anchors = fit_anchors(np.tile(np.reshape(ANCHORS, (-1, 2))[::-1], (50, 1)) * noise, levels=2)
    assert np.array(anchors) == pytest.approx(np.array(ANCHORS), rel=0.02)
