"""The whole of `sar-train fit`."""

from __future__ import annotations

import json
import logging
import os
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Callable, Mapping, Sequence

import torch
from filelock import FileLock, Timeout

from sar_detect.errors import SarError, UsageError
from sar_detect.evaluation.convert import write_coco
from sar_detect.evaluation.judged import Judged
from sar_detect.evaluation.labels import LabelledPhoto
from sar_detect.export.onnx_model import export_network
from sar_detect.files import write_atomically
from sar_detect.models.bundle import bundled_model
from sar_detect.models.digest import model_digest
from sar_detect.models.folders import describe_folder
from sar_detect.networks.checkpoint import load_checkpoint
from sar_detect.runtime.presets import ALL_MODELS
from sar_detect.store.identity import content_id
from sar_detect.training.comparing import Comparison, compare
from sar_detect.training.drawn_ground import DRAWN, draw_ground
from sar_detect.training.mask_library import MaskLibrary
from sar_detect.training.masks import read_masks
from sar_detect.training.photo_set import (
    UNLABELLED,
    PhotoSet,
    Split,
    cache_photos,
    delete_cache,
    split_photos,
)
from sar_detect.training.pseudo_labels import score_models
from sar_detect.training.ranks import join_ranks
from sar_detect.training.recipe import ModelRecipe, Recipe
from sar_detect.training.refitting import lessons_of, refit_judge
from sar_detect.training.run import TrainingRun, outside_model
from sar_detect.training.starting import check_architecture, declared_spec, trainable_spec

MOST_DEFAULT_WORKERS = 12
log = logging.getLogger(__name__)


def fit(
    recipe: Recipe,
    labelled: Sequence[LabelledPhoto],
    out: Path,
    unlabelled: Sequence[Path] = (),
    masks: Path | None = None,
    workers: int | None = None,
    judged: Mapping[Path, Sequence[Judged]] | None = None,
    on_compared: Callable[[Comparison], object] = log.info,
) -> list[Path]:
    """Train each model that `out` lacks. The first process returns the ONNX files to search with,
    which `out` then describes.

    `judged` has each photo's verdicts, for a judge that starts from another. If the models started from
    others, `on_compared` is told how they differ from those.
    """
    if unlabelled and not any(model.ssod for model in recipe.models.values()):
        raise UsageError("no model of this recipe has `ssod`, so the unlabelled photos would go unused")
    recipe = recipe.model_copy(update={"models": {name: _completed(recipe, name) for name in recipe.models}})
    split = split_photos(labelled, unlabelled, recipe)
    refitted = [name for name, model in recipe.models.items() if _is_refitted(model)]
    only_refits = len(refitted) == len(recipe.models)
    starts = [_start_of(recipe, name) for name in recipe.products]
    if recipe.hold_out and not isinstance(recipe.hold_out, list) and all(starts):
        split = _with_a_test(split, needs_people=not only_refits)
    if refitted and not lessons_of(judged or {}, split):  # one thing was judged, and every photo shows it
        split = replace(split, labelled=[*split.labelled, *split.held_out], held_out=[])
    lessons = lessons_of(judged or {}, split)
    if refitted and not lessons:
        raise UsageError(
            f"{refitted[0]} learns from verdicts, and these labels list none: "
            "make them with `sar-detect report --format coco`"
        )
    if not split.unlabelled:
        recipe = recipe.without_ssod()
    barred = {photo.path.stem for photo in (*split.held_out, *split.unlabelled) if photo.source != UNLABELLED}
    first_masks = read_masks(masks, barred) if masks else {}
    _check_models(recipe, has_masks=bool(first_masks))

    with join_ranks() as ranks, ExitStack() as stack:
        ranks.once(lambda: _announce(recipe, split, len(first_masks), ranks.device))
        # A judge reads one photo at a time, where a whole flight's would fill a laptop's disk.
        cached = Split([], [], []) if only_refits else split
        photos = ranks.once(lambda: _open_folder(out, cached, recipe, stack))
        if workers is None:  # a CPU's cores are better spent on the network
            spare_cores = (os.cpu_count() or 1) // ranks.count - 1 if ranks.device.type == "cuda" else 0
            workers = min(MOST_DEFAULT_WORKERS, max(0, spare_cores))
        run = TrainingRun(recipe, photos, MaskLibrary(first_masks, ranks.device), out, ranks, workers)
        for name in recipe.models:
            try:
                if name in refitted:
                    ranks.once(partial(_refit, run, name, lessons))
                else:
                    run.train(name)
            except torch.OutOfMemoryError as error:
                raise SarError(
                    f"{name} does not fit in the GPU's memory: lower its batch or crop_px"
                ) from error
        if not ranks.is_first:
            return []
        products = [run.model_file(name, ".onnx") for name in recipe.products]
        if products:
            describe_folder(out, products)
        (out / "held-out.json").unlink(missing_ok=True)
        if split.held_out:
            write_coco(split.held_out, out / "held-out.json")
        if starts and all(starts):
            before = [_as_onnx(start, out / name) for name, start in zip(recipe.products, starts) if start]
            usual = [bundled_model(name) for name in ALL_MODELS]
            if {*before, bundled_model("sieve")} == set(usual):
                before = usual  # as the user has searched until now
            on_compared(compare(before, products, split.held_out))
        elif products and any(len(photo.xyxy) for photo in split.held_out):
            scores = score_models(products, photos.held_out)
            log.info("Held out: found %s, AP50 %.3f", scores.found_at(2), scores.ap50)
        return products


def _is_refitted(model: ModelRecipe) -> bool:
    return model.role == "judge" and model.start_from is not None


def _start_of(recipe: Recipe, name: str) -> Path | None:
    """The file that a model goes back to. None for one that begins untrained, or with another role."""
    if name not in recipe.models:
        return outside_model(name)
    start = recipe.models[name].start_from
    return _start_of(recipe, start) if start and recipe.models[name].role != "sieve" else None


def _as_onnx(start: Path, folder: Path) -> Path:
    if start.suffix.lower() == ".onnx":
        return start
    export_network(*load_checkpoint(start), folder / "start.onnx")
    return folder / "start.onnx"


def _with_a_test(split: Split, needs_people: bool) -> Split:
    """Hold out one more group, if no photos are held out yet, or no people. A lone group is cut in four."""

    def has_people(photos: Sequence[LabelledPhoto]) -> bool:
        return any(len(photo.xyxy) for photo in photos)

    photos = sorted(split.labelled, key=lambda photo: photo.path)
    names = [photo.group or photo.path.name for photo in photos]
    if len(set(names)) == 1 and not split.held_out:
        names = [str(4 * place // len(photos)) for place in range(len(photos))]
    groups: dict[str, list[LabelledPhoto]] = {}
    for name, photo in zip(names, photos):
        groups.setdefault(name, []).append(photo)
    for group in sorted(groups.values(), key=lambda group: (not has_people(group), len(group))):
        rest = [photo for photo in split.labelled if photo not in group]
        adds_something = not split.held_out or has_people(group) > has_people(split.held_out)
        takes_all_people = needs_people and has_people(group) > has_people(rest)
        if adds_something and len(rest) >= len(group) and not takes_all_people:
            return replace(split, labelled=rest, held_out=[*split.held_out, *group])
    return split


def _refit(run: TrainingRun, name: str, lessons: Mapping[Path, Sequence[Judged]]) -> None:
    model, path = run.recipe.models[name], run.model_file(name, ".onnx")
    start, masks = run.model_file(model.start_from or "", ".onnx"), list(run.library.first_masks.values())
    settings = {
        **model.model_dump(mode="json"),
        "seed": run.recipe.seed,
        "start": model_digest(start),
        "verdicts": content_id(repr(list(lessons.values())).encode()),
        "first_masks": len(masks),
    }
    noted, content = run.out / name / "settings.json", json.dumps(settings, indent=1).encode()
    if not path.exists():
        write_atomically(noted, content)
        refit_judge(start, lessons, model, masks, run.recipe.seed, path)
    elif noted.is_file() and noted.read_bytes() == content:
        log.info("%s is trained already", name)
    else:
        raise UsageError(f"{path} was trained with other verdicts or settings: choose another --out")


def _completed(recipe: Recipe, name: str) -> ModelRecipe:
    """A model that starts from a file keeps that file's role and sizes, unless the recipe gives others."""
    model = recipe.models[name]
    if not model.start_from or model.start_from in recipe.models:
        return model
    start = outside_model(model.start_from)
    spec = declared_spec(start) if model.role == "judge" else trainable_spec(start)
    if not spec or (model.role == "judge" and (spec.role != "judge" or start.suffix.lower() != ".onnx")):
        raise UsageError(f"{name} is a judge, so must start from a judge's ONNX file, which {start} is not")
    declared = {key: getattr(spec, key) for key in {"role", "person_px", "sensor"} - model.model_fields_set}
    return model.model_copy(update={key: value for key, value in declared.items() if value})


def _check_models(recipe: Recipe, has_masks: bool) -> None:
    for name in set(recipe.search_with) - set(recipe.models):
        outside_model(name)
    for name, model in recipe.models.items():
        if _is_refitted(model):
            if model.start_from in recipe.models and recipe.models[model.start_from].role != "judge":
                raise UsageError(f"{name} is a judge, so cannot start from {model.start_from}")
            continue
        for other in model.searchers:
            if other not in recipe.models and outside_model(other).suffix.lower() != ".onnx":
                raise UsageError(f"{name} searches with {other}: name its ONNX file instead")
        if model.distil and model.distil not in recipe.models:
            trainable_spec(outside_model(model.distil))
        check_architecture(name, model, final_architecture(recipe, name))
        if _wants_masks(model) and not (has_masks or (model.paste and model.paste.drawn_share)):
            raise UsageError(
                f"{name} has nobody to paste: give --masks, such as `sar-train masks` makes, "
                "or use --set paste.drawn_share=1 or --set paste=null"
            )


def _wants_masks(model: ModelRecipe) -> bool:
    """A thermal model cuts out its own."""
    pastes_masks = model.paste is not None and model.paste.method == "masks"
    return pastes_masks and model.sensor != "thermal" and not _is_refitted(model)


def final_architecture(recipe: Recipe, name: str) -> dict[str, Any]:
    """What a model of the recipe will have, or what an outside one has."""
    if name not in recipe.models:
        return trainable_spec(outside_model(name)).architecture
    model = recipe.models[name]
    start = final_architecture(recipe, model.start_from) if model.start_from else model.architecture
    if not model.prune_to:
        return start
    if "convnext" not in start.get("backbone", ""):
        raise UsageError(f"{name}: prune_to needs a ConvNeXt, which {model.start_from} is not")
    if model.prune_to > (left := start.get("hidden_share") or 1):
        raise UsageError(f"{name}: prune_to cannot be above {left:g}, the share that {model.start_from} has")
    return {**start, "hidden_share": model.prune_to}


def _announce(recipe: Recipe, split: Split, masks: int, device: torch.device) -> None:
    log.info(
        "Training %s on %s: %d people in %d labelled photos; %d held out, %d unlabelled, %d first masks",
        ", ".join(recipe.models),
        device,
        sum(len(photo.xyxy) for photo in split.labelled),
        *map(len, (split.labelled, split.held_out, split.unlabelled)),
        masks,
    )
    if recipe.hold_out and not any(len(photo.xyxy) for photo in split.held_out):
        log.warning("No people could be held out, so recall goes untested: test on other labelled photos.")
    if not masks and any(map(_wants_masks, recipe.models.values())):
        log.warning("With no masks, only drawn people are pasted. `sar-train masks` makes some for --masks.")
    named = {name for photo in (*split.labelled, *split.unlabelled) for name in (photo.source, photo.group)}
    named |= {DRAWN, *recipe.drawn_ground}
    if absent := [name for name in recipe.sources if name not in named]:
        log.warning("No training photo has the recipe's source or group %s.", ", ".join(absent))


def _open_folder(out: Path, split: Split, recipe: Recipe, stack: ExitStack) -> PhotoSet:
    """Until `stack` closes, the folder is locked and holds the decoded photos."""
    out.mkdir(parents=True, exist_ok=True)
    try:
        stack.enter_context(FileLock(out / ".lock", timeout=0))
    except Timeout:
        raise UsageError(f"another sar-train is using {out}") from None
    stack.callback(delete_cache, out / "photos.cache")
    drawn = draw_ground(recipe.drawn_ground, [*split.labelled, *split.unlabelled], out / "drawn", recipe.seed)
    return cache_photos(replace(split, labelled=[*split.labelled, *drawn]), out / "photos.cache")
