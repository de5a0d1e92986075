"""Trains a sieve: a scout's body, with a head that says whether the middle of a window shows a person."""

from __future__ import annotations

import logging
import math

import torch
from torch.nn import functional
from tqdm import tqdm

from sar_detect.networks.detector import Network
from sar_detect.networks.sieve import SIDE_PX, WINDOW_PEOPLE, Sieve
from sar_detect.training.judge_sampler import JudgeSampler, relit
from sar_detect.training.ranks import quickest_dtype

TIMES_SEEN = 5.4  # cutting a window costs as much as learning from it, so each is used again
WARM_UP_SHARE = 0.08
TURNED_SHARE = 0.3  # the rest stay as they were cut, which keeps oblique views upright
log = logging.getLogger(__name__)


class SieveSampler(JudgeSampler):
    """A scout's boxes are smaller and looser than an expert's."""

    kinds = (
        ("person", 0.17),
        ("beside", 0.17),
        ("alarm", 0.33),
        ("pasted person", 0.25),
        ("pasted thing", 0.08),
    )
    window_people, pasted_px, largest_cut_px = WINDOW_PEOPLE, (9, 36), 30
    place_jitter, size_jitter = 0.09, 0.18

    @property
    def side_px(self) -> int:
        return SIDE_PX


def fit_sieve(sampler: SieveSampler, scout: Network, device: torch.device, title: str) -> Sieve:
    recipe, dtype = sampler.recipe, quickest_dtype(device)
    steps = recipe.epochs * recipe.steps_per_epoch
    cutting = tqdm(range(math.ceil(steps / TIMES_SEEN)), "cutting windows", leave=False, disable=None)
    windows, labels = map(torch.cat, zip(*map(sampler.plain_windows, cutting)))

    torch.manual_seed(sampler.seed[0])
    sieve = Sieve(scout.architecture)
    sieve.body.load_state_dict(scout.body.state_dict())
    sieve.train().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = torch.optim.AdamW(sieve.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, recipe.learning_rate, steps, pct_start=WARM_UP_SHARE
    )
    losses, turned = [], round(TURNED_SHARE * recipe.batch)
    for step in tqdm(range(steps), title, leave=False, disable=None):
        chosen = torch.randint(len(labels), (recipe.batch,))
        batch = windows[chosen].flip(3) if step % 2 else windows[chosen]
        batch[:turned] = batch[:turned].rot90(step // 2, (2, 3)).clone()
        with torch.autocast(device.type, dtype, enabled=dtype == torch.bfloat16):
            logits = sieve(relit(batch.to(device)))[0].flatten()
        loss = functional.binary_cross_entropy_with_logits(logits.float(), labels[chosen].to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    last_loss = torch.tensor(losses[-recipe.steps_per_epoch :]).mean()
    log.info("%s: %d people and %d others, loss %.3f", title, labels.sum(), (1 - labels).sum(), last_loss)
    return sieve.cpu().eval()
