"""Trains one network, an epoch at a time."""

from __future__ import annotations

import copy
import io
import math
import multiprocessing
import sys
import time
from dataclasses import asdict, dataclass, field
from multiprocessing.context import BaseContext
from pathlib import Path
from typing import Any, Iterable

import numpy as np
import timm.optim
import torch
from torch.optim.swa_utils import get_ema_multi_avg_fn
from torch.utils.data import DataLoader
from tqdm import tqdm

from sar_detect.errors import SarError, UsageError
from sar_detect.files import write_atomically
from sar_detect.networks.detector import Network
from sar_detect.training.batch import Batch, without_margin
from sar_detect.training.lighting import vary_lighting
from sar_detect.training.loss import DetectionLoss
from sar_detect.training.mining import Observations
from sar_detect.training.ranks import Ranks, quickest_dtype
from sar_detect.training.recipe import ModelRecipe
from sar_detect.training.sampler import CropSampler, use_one_thread
from sar_detect.training.scatter import scatter

WARM_UP_STEPS = 150
FINAL_RATE_SHARE = 0.02
AVERAGE_EVERY_STEPS = 4
LARGEST_GRADIENT = 10.0


@dataclass
class Progress:
    epochs_planned: int
    schedule: float = 0.0  # how far the learning rate has decayed, 0 to 1
    history: list[dict[str, float]] = field(default_factory=list)  # one row for each finished epoch

    @property
    def is_finished(self) -> bool:
        return len(self.history) >= self.epochs_planned


class Trainer:
    """`average` follows the network's weights, and is the one that is scored and kept."""

    def __init__(
        self, network: Network, teacher: Network | None, recipe: ModelRecipe, ranks: Ranks, workers: int
    ):
        self.recipe, self.ranks, self.workers, self.device = recipe, ranks, workers, ranks.device
        self.network, self.teacher = self._placed(network).train(), teacher and self._placed(teacher).eval()
        for module in network.modules():
            if recipe.freeze_norms and isinstance(module, torch.nn.BatchNorm2d):
                module.eval()
        self.average = copy.deepcopy(self.network).eval().requires_grad_(False)
        self.loss = DetectionLoss(network.strides, network.anchors_wh, recipe, self.device)
        self.optimizer = _make_optimizer(self.network, recipe)
        self.dtype = quickest_dtype(self.device)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.dtype == torch.float16)
        self.progress = Progress(recipe.epochs)
        self._parallel = torch.nn.parallel.DistributedDataParallel(network) if ranks.count > 1 else network
        self._averaged, self._current = (
            [tensor for tensor in each.state_dict().values() if tensor.is_floating_point()]
            for each in (self.average, self.network)
        )
        self._start = [tensor.clone() for tensor in self._current] if recipe.keep_share else []

    def train_epoch(self, sampler: CropSampler, title: str) -> Observations:
        """Train, add a row to the history, and return what every process saw."""
        recipe, progress, started = self.recipe, self.progress, time.monotonic()
        epoch, length = len(progress.history), recipe.steps_per_epoch
        torch.manual_seed(np.random.default_rng([*sampler.seed, epoch]).integers(2**62))
        decay = (
            (1 - progress.schedule) / (progress.epochs_planned - epoch) * (epoch >= recipe.decay_from_epoch)
        )
        steps = range(epoch * length, (epoch + 1) * length)
        bar = tqdm(
            self._batches(sampler, steps),
            f"{title}, epoch {epoch + 1} of {progress.epochs_planned}",
            length,
            leave=False,
            disable=None if self.ranks.is_first else True,
        )
        seen = []
        totals: dict[str, torch.Tensor] = {}
        for step, batch in zip(steps, bar):
            self._set_rate(step, progress.schedule + decay * (step - steps.start) / length)
            observations, losses = self._step(batch)
            seen.append(observations)
            totals = {name: totals.get(name, 0) + loss.detach() for name, loss in losses.items()}
            if (step + 1) % AVERAGE_EVERY_STEPS == 0 or step == steps[-1]:
                self._update_average(step)
        bar.close()
        row = {f"{name}_loss": float(total) / length for name, total in totals.items()}
        if not all(map(math.isfinite, row.values())):
            raise SarError(f"{title} diverged in epoch {epoch + 1}: lower its learning_rate")
        parts = self.ranks.gather((Observations.concatenate(seen), time.monotonic() - started))
        progress.history.append({"epoch": epoch + 1, "seconds": parts[0][1], **row})
        progress.schedule += decay
        self._fit_in_time()
        return Observations.concatenate([observations for observations, _ in parts])

    @torch.no_grad()
    def score(self, batches: Iterable[Batch]) -> dict[str, float]:
        seen, losses = [], []
        for batch in map(self._on_device, batches):
            outcome = self.loss(self._run(self.average, batch.floats()), batch)
            seen.append(Observations.from_step(batch, outcome))
            losses.append(float(sum(outcome.losses.values())))
        return {
            "held_out_loss": float(np.mean(losses)),
            "held_out_found": Observations.concatenate(seen).found,
        }

    def finish(self) -> Network:
        for averaged, start in zip(self._averaged, self._start):
            averaged.lerp_(start, self.recipe.keep_share)
        return self.average

    def save(self, path: Path, extras: dict[str, Any]) -> None:
        state = {name: part.state_dict() for name, part in self._parts().items()}
        file = io.BytesIO()
        torch.save({**state, "progress": asdict(self.progress), "extras": extras}, file)
        write_atomically(path, file.getvalue())

    def restore(self, path: Path) -> dict[str, Any]:
        state = torch.load(path, map_location="cpu", weights_only=True)
        shapes = {name: tensor.shape for name, tensor in self.network.state_dict().items()}
        if shapes != {name: tensor.shape for name, tensor in state["network"].items()}:
            raise UsageError(
                f"{path} is of another network, so the file in start_from has changed: "
                "put that back to go on, or choose another --out"
            )
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        self.progress = Progress(**state["progress"])
        return state["extras"]

    def _parts(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("network", "average", "optimizer", "scaler")}

    def _step(self, batch: Batch) -> tuple[Observations, dict[str, torch.Tensor]]:
        with torch.no_grad():
            images = batch.floats()
            if count := self.recipe.scattered_crops:
                images[:count] = scatter(images[:count], batch.regions[:count])
            if self.recipe.sensor == "colour":  # a thermal sampler varies its own crops
                images = vary_lighting(images)
            teacher_maps = self._run(self.teacher, images) if self.teacher else []
        margin_px = self.recipe.distil_margin_px
        batch, images = batch.middle(margin_px), without_margin(images, margin_px)
        teacher_maps = [without_margin(m, margin_px // s) for m, s in zip(teacher_maps, self.network.strides)]
        outcome = self.loss(self._run(self._parallel, images), batch, teacher_maps)
        self.optimizer.zero_grad()
        self.scaler.scale(torch.stack(list(outcome.losses.values())).sum()).backward()
        self.scaler.unscale_(self.optimizer)
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), LARGEST_GRADIENT)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return Observations.from_step(batch, outcome), outcome.losses

    def _run(self, network: torch.nn.Module, images: torch.Tensor) -> list[torch.Tensor]:
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            return network(images.contiguous(memory_format=torch.channels_last))

    def _batches(self, sampler: CropSampler, steps: range) -> Iterable[Batch]:
        on_gpu = self.device.type == "cuda"
        loader = DataLoader(
            sampler,
            None,
            sampler=steps,
            num_workers=self.workers,
            pin_memory=on_gpu,
            worker_init_fn=use_one_thread,
            multiprocessing_context=_worker_context() if self.workers else None,
        )
        return map(self._on_device, loader)

    def _on_device(self, batch: Batch) -> Batch:
        return Batch(*(tensor.to(self.device, non_blocking=True) for tensor in batch))

    def _placed(self, network: Network) -> Network:
        return network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _set_rate(self, step: int, schedule: float) -> None:
        warm_up = min(WARM_UP_STEPS, self.recipe.epochs * self.recipe.steps_per_epoch / 10)
        cosine = (1 + math.cos(math.pi * schedule)) / 2
        share = min(1.0, (step + 1) / warm_up) * (FINAL_RATE_SHARE + (1 - FINAL_RATE_SHARE) * cosine)
        for group in self.optimizer.param_groups:
            group["lr"] = group["full_rate"] * share

    def _update_average(self, step: int) -> None:
        """The average reaches back over the last tenth of the steps so far."""
        decay = max(0.0, 1 - AVERAGE_EVERY_STEPS / (1 + step / 10))
        get_ema_multi_avg_fn(decay)(self._averaged, self._current, None)

    def _fit_in_time(self) -> None:
        history = self.progress.history
        if self.recipe.minutes and not self.progress.is_finished:
            seconds_left = 60 * self.recipe.minutes - sum(row["seconds"] for row in history)
            epochs_left = max(1, round(seconds_left / history[-1]["seconds"]))
            self.progress.epochs_planned = min(self.recipe.epochs, len(history) + epochs_left)


def _worker_context() -> BaseContext:
    """Never a fork of this process, whose libraries would wait for ever on threads that the child lacks."""
    if sys.platform != "linux":
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([CropSampler.__module__])  # workers start anew each epoch
    return context


def _make_optimizer(network: Network, recipe: ModelRecipe) -> torch.optim.Optimizer:
    """Biases and norms do not decay."""
    members: dict[tuple[bool, bool], list[torch.nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        members.setdefault((".backbone." in name, parameter.ndim > 1), []).append(parameter)
    groups = [
        {
            "params": parameters,
            "full_rate": recipe.learning_rate * (recipe.backbone_rate_share if in_backbone else 1),
            "weight_decay": recipe.weight_decay * decays,
        }
        for (in_backbone, decays), parameters in members.items()
    ]
    if recipe.optimizer == "muon":  # it takes a small network further from scratch, in the same time
        return timm.optim.Muon(groups, momentum=recipe.momentum, nesterov=True)
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=recipe.momentum, nesterov=recipe.momentum > 0)
    return torch.optim.AdamW(groups, betas=(recipe.momentum, 0.99), fused=True)
