"""From labelled and unlabelled photos to exported models: each model of a recipe in turn."""

from __future__ import annotations

import json
import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from sar_detect.errors import UsageError
from sar_detect.export.onnx_model import export_network
from sar_detect.files import write_atomically
from sar_detect.models.bundle import bundled_model
from sar_detect.models.spec import FORMAT_VERSION, SCORING_ROLES, ModelSpec
from sar_detect.networks.checkpoint import load_checkpoint, save_checkpoint
from sar_detect.networks.detector import Network
from sar_detect.networks.judge import Judge
from sar_detect.networks.sieve import Sieve
from sar_detect.training import mining
from sar_detect.training.batch import Batch
from sar_detect.training.curves import write_curves
from sar_detect.training.judge_sampler import JudgeSampler
from sar_detect.training.lighting import vary_lighting
from sar_detect.training.mask_library import MaskLibrary, show_library
from sar_detect.training.photo_set import PhotoSet
from sar_detect.training.probing import fit_judge
from sar_detect.training.pruning import pruned
from sar_detect.training.pseudo_labels import pseudo_label
from sar_detect.training.ranks import Ranks
from sar_detect.training.recipe import BUNDLED_PREFIX, Recipe
from sar_detect.training.sampler import CropSampler, Mined
from sar_detect.training.sieving import SieveSampler, fit_sieve
from sar_detect.training.starting import fresh_network, trained_network
from sar_detect.training.surveys import survey_false_alarms
from sar_detect.training.thermal_sampler import ThermalSampler
from sar_detect.training.trainer import Trainer

HELD_OUT_PIXELS = 2000 * 96**2
PRUNING_PIXELS = 640 * 64**2
Sampler = TypeVar("Sampler", bound=CropSampler)
SAMPLERS = {"colour": CropSampler, "thermal": ThermalSampler}
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingRun:
    """Each model has a folder under `out`, and ends as NAME.safetensors and NAME.onnx beside it."""

    recipe: Recipe
    photos: PhotoSet
    library: MaskLibrary
    out: Path
    ranks: Ranks
    workers: int

    def train(self, name: str) -> None:
        """Carry on from the last finished epoch, if there is one."""
        model, checkpoint = self.recipe.models[name], self.out / f"{name}.safetensors"
        self.ranks.once(lambda: self._claim_folder(name))
        if self.ranks.once(checkpoint.exists):
            log.info("%s is trained already", name)
        else:
            network = self._fit_scorer(name) if model.role in SCORING_ROLES else self._train(name)
            role = None if model.role == "teacher" else model.role
            scale = 1 if model.role in ("judge", "sieve") else model.box_scale
            anchors_wh = tuple(tuple((scale * w, scale * h) for w, h in wh) for wh in network.anchors_wh)
            declared = network.strides, anchors_wh, model.person_px, role, network.architecture
            spec = ModelSpec(*declared, sensor=model.sensor)
            self.ranks.once(lambda: checkpoint.with_suffix(".onnx").unlink(missing_ok=True))
            self.ranks.once(lambda: save_checkpoint(network, spec, checkpoint))
        if model.role != "teacher" and not self.ranks.once(checkpoint.with_suffix(".onnx").exists):
            self.ranks.once(
                lambda: export_network(*load_checkpoint(checkpoint), checkpoint.with_suffix(".onnx"))
            )

    def model_file(self, name: str, suffix: str) -> Path:
        return self.out / f"{name}{suffix}" if name in self.recipe.models else outside_model(name)

    def _sampler(self, name: str, kind: type[Sampler]) -> Sampler:
        model, ranks = self.recipe.models[name], self.ranks
        photos = list(self.photos.labelled)
        if (ssod := model.ssod) and self.photos.unlabelled:
            teachers = [self.model_file(teacher, ".onnx") for teacher in ssod.teachers]
            taught = ranks.once(lambda: pseudo_label(teachers, self.photos, ssod, self.out))
            people = sum(len(photo.labels.xyxy) for photo in taught)
            log.info("%s: %d pseudo-labels in %d photos", name, people, len(taught))
            photos += taught
        surveyed = mining.NO_ALARMS
        if finders := [self.model_file(finder, ".onnx") for finder in model.alarm_finders]:
            minable = photos if ssod and ssod.mine_false_alarms else self.photos.labelled
            surveyed = ranks.once(lambda: survey_false_alarms(finders, minable))
            log.info("%s: %d false alarms of %s", name, len(surveyed), ", ".join(model.alarm_finders))
        return kind(photos, model, self.recipe.sources, [self.recipe.seed, 0], surveyed)

    def _fit_scorer(self, name: str) -> Judge | Sieve:
        model, device = self.recipe.models[name], self.ranks.device
        sampler = self._sampler(name, SieveSampler if model.role == "sieve" else JudgeSampler)
        sampler.mined = Mined(masks=list(self.library.first_masks.values()))
        if isinstance(sampler, SieveSampler):
            scout = trained_network(self.model_file(str(model.start_from), ".safetensors"), sampler)
            return self.ranks.once(lambda: fit_sieve(sampler, scout, device, name))
        return self.ranks.once(lambda: fit_judge(sampler, device, name))

    def _train(self, name: str) -> Network:
        model, folder, ranks = self.recipe.models[name], self.out / name, self.ranks
        sampler = self._sampler(name, SAMPLERS[model.sensor])
        trainer = self._trainer(name, sampler)
        sampler.seed = [self.recipe.seed, ranks.rank]
        held_out_batches = self._held_out_batches(name)

        person_scores, false_alarms = np.full(len(sampler.xyxy), np.nan), mining.NO_ALARMS
        if (folder / "state.pt").exists():
            person_scores, false_alarms = (t.numpy() for t in trainer.restore(folder / "state.pt").values())
            log.info("%s: going on after epoch %d", name, len(trainer.progress.history))
        while not trainer.progress.is_finished:
            paste = model.paste if model.sensor == "colour" else None  # warm people need no masks
            masks = self.library.choose(sampler, person_scores, paste) if paste else {}
            sampler.mined = Mined(false_alarms[:, :4], list(masks.values()))
            seen = trainer.train_epoch(sampler, name)
            person_scores = mining.updated_person_scores(person_scores, seen)
            false_alarms = mining.updated_false_alarms(false_alarms, seen)
            if ranks.is_first:
                row = trainer.progress.history[-1]
                row.update(trainer.score(held_out_batches) if held_out_batches else {})
                write_curves(trainer.progress.history, folder)
                show_library(masks, folder / "masks")
                mined = {"person_scores": person_scores, "false_alarms": false_alarms}
                trainer.save(folder / "state.pt", {key: torch.from_numpy(a) for key, a in mined.items()})
                log.info("%s: %s", name, ", ".join(f"{key} {value:.3g}" for key, value in row.items()))
        return trainer.finish()

    def _trainer(self, name: str, sampler: CropSampler) -> Trainer:
        model = self.recipe.models[name]
        teacher = (
            trained_network(self.model_file(model.distil, ".safetensors"), sampler) if model.distil else None
        )
        torch.manual_seed(self.recipe.seed)
        if model.start_from:
            network = trained_network(self.model_file(model.start_from, ".safetensors"), sampler)
            if model.prune_to:
                steps = range(math.ceil(PRUNING_PIXELS / (model.batch * model.cut_px**2)))
                network = pruned(network, model.prune_to, [vary_lighting(sampler[i].floats()) for i in steps])
        else:
            network = fresh_network(model, sampler, teacher)
        if teacher and (teacher.strides, teacher.anchors_wh) != (network.strides, network.anchors_wh):
            raise UsageError(f"{name} cannot distil {model.distil}: their strides or anchors differ")
        return Trainer(network, teacher, model, self.ranks, self.workers)

    def _held_out_batches(self, name: str) -> list[Batch]:
        if not (self.ranks.is_first and any(len(photo.labels.xyxy) for photo in self.photos.held_out)):
            return []
        plain = self.recipe.models[name].model_copy(
            update={"paste": None, "ssod": None, "distil_margin_px": 0}
        )
        sampler = SAMPLERS[plain.sensor](self.photos.held_out, plain, self.recipe.sources, [0])
        count = min(HELD_OUT_PIXELS // (plain.batch * plain.crop_px**2), plain.steps_per_epoch // 4)
        return [sampler[step] for step in range(max(1, count))]

    def _claim_folder(self, name: str) -> None:
        """Refuse to resume what was started with other settings or photos."""
        settings = {
            "format_version": FORMAT_VERSION,
            **self.recipe.model_dump(mode="json", exclude={"models"}),
            **self.recipe.models[name].model_dump(mode="json"),
            "photos": self.photos.fingerprint,
            "first_masks": len(self.library.first_masks),
        }
        path, started = self.out / name / "settings.json", self.out / name / "state.pt"
        if started.exists() or (self.out / f"{name}.safetensors").exists():
            before = json.loads(path.read_bytes()) if path.exists() else settings
            if changed := [key for key in before if key != "search_with" and _differs(before, settings, key)]:
                raise UsageError(
                    f"{path.parent} was started with other settings ({', '.join(changed)}): "
                    "repeat the first command to go on, or choose another --out"
                )
        write_atomically(path, json.dumps(settings, indent=1).encode())


def _differs(before: dict[str, Any], now: dict[str, Any], key: str) -> bool:
    """A key that a later release has added to `paste` or `ssod` is no change."""
    if key in ("paste", "ssod") and before[key] and now[key]:
        return any(_differs(before[key], now[key], inner) for inner in before[key])
    return before[key] != now.get(key)


def outside_model(name: str) -> Path:
    """The file of a model that a recipe names but does not train."""
    path = bundled_model(name[len(BUNDLED_PREFIX) :]) if name.startswith(BUNDLED_PREFIX) else Path(name)
    if not path.is_file():
        raise UsageError(f"the recipe needs {name}, which is neither one of its models nor a file")
    return path
