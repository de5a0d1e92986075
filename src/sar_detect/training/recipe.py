"""Recipes: small YAML files that say which models to train, and how."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from sar_detect.errors import UsageError
from sar_detect.models.spec import Sensor

BUNDLED_PREFIX = "bundled:"
RECIPES = Path(__file__).parent / "recipes"
Share = Annotated[float, Field(ge=0, le=1)]
_PLAINER = {"extra_forbidden": "there is no such key"}
Metric = Literal["mmd", "iou", "giou", "diou", "ciou", "nwd"]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)


class Source(Settings):
    """How to sample the photos that name one `source`, or one `group`."""

    weight: PositiveFloat = 1.0
    upright: Share = 0.0  # the share of crops left the right way up, for oblique photos


class Paste(Settings):
    """ISCP."""

    method: Literal["masks", "rectangles"] = "masks"
    share: Share = 0.45  # of crops
    count: PositiveInt = 2  # the most people added to one crop
    negatives: NonNegativeInt = 2  # the most hard negatives added to one crop
    scale: PositiveFloat = 1.0  # the size of a paste, relative to the real people
    repeat: bool = False  # paste each cut-out twice
    drawn_share: Share = 0.5  # drawn figures, as opposed to cut-outs
    scatter_share: Share = 0.35  # of crops, whose ground is strewn with stones, stains and gaps
    capacity: PositiveInt = 1500  # of the mask library
    # Many of the missed are too dim or hidden to recognise, and pasting those teaches that blobs are people.
    missed_share: Share = 0.15  # of that capacity, at most
    segmenter_steps: PositiveInt = 400


class Ssod(Settings):
    teachers: list[str] = Field(min_length=1)  # earlier models, ONNX files, or "bundled:NAME"
    capacity: PositiveInt = 3  # of the co-trained ensemble
    ratio: PositiveFloat = 4.0  # labelled crops for each unlabelled one: the paper's zeta
    label_from_score: Annotated[float, Field(gt=0.5, le=1)] = 0.7  # entropy weighs a half as nothing
    ground_below_score: Share = 0.4  # boxes between the two are neither taught nor punished
    labelled_weight: PositiveFloat = 1.0  # lambda 1
    unlabelled_weight: PositiveFloat = 1.0  # lambda 2
    mine_false_alarms: bool = False  # in the unlabelled photos too, where they may be real people


class ModelRecipe(Settings):
    architecture: dict[str, Any] = {}  # not needed with start_from
    role: Literal["scout", "sieve", "expert", "judge", "teacher"] | None = None
    sensor: Sensor = "colour"
    start_from: str | None = None  # an earlier model, a checkpoint, an ONNX file, or "bundled:NAME"
    pretrained: bool = True
    prune_to: Annotated[float, Field(gt=0, le=1)] | None = None  # the hidden_share left of a ConvNeXt start
    freeze_norms: bool = False  # keep the batch norms' statistics, which a few photos would narrow
    keep_share: Share = 0.0  # end this far back towards the starting weights, so as to forget less
    box_scale: PositiveFloat = 1.0  # the finished model's boxes are this many times as wide and as tall
    person_px: tuple[PositiveFloat, PositiveFloat] = (16, 64)
    crop_px: Annotated[int, Field(ge=32, multiple_of=32)] = 96
    batch: Annotated[int, Field(ge=2)] = 64  # for each process
    epochs: PositiveInt = 20
    steps_per_epoch: PositiveInt = 250
    minutes: PositiveFloat | None = None  # run the schedule faster if that is what it takes to end in time
    optimizer: Literal["adamw", "muon", "sgd"] = "adamw"
    learning_rate: PositiveFloat = 1e-3
    backbone_rate_share: Share = 1.0
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    weight_decay: NonNegativeFloat = 0.05
    decay_from_epoch: NonNegativeInt = 0
    assign: Metric = "mmd"
    box_loss: Annotated[dict[Metric, PositiveFloat], Field(min_length=1)] = {"mmd": 2.0, "ciou": 2.0}
    paste: Paste | None = Paste()
    ssod: Ssod | None = None
    distil: str | None = None  # named likewise: a model whose every output this one learns to match
    distil_margin_px: Annotated[int, Field(ge=0, multiple_of=16)] = 0  # that model sees this far past a crop
    # A model or a cascade, named as ssod's teachers are. This one mostly trains on its false alarms.
    alarms_from: str | list[str] | None = None

    @property
    def cut_px(self) -> int:
        return self.crop_px + 2 * self.distil_margin_px

    @property
    def scattered_crops(self) -> int:
        """They are the first of each batch, so that choosing them costs a GPU nothing."""
        return round(self.batch * self.paste.scatter_share) if self.paste and self.sensor == "colour" else 0

    @property
    def teachers(self) -> list[str]:
        return self.ssod.teachers if self.ssod else []

    @property
    def alarm_finders(self) -> list[str]:
        return [self.alarms_from] if isinstance(self.alarms_from, str) else self.alarms_from or []

    @property
    def searchers(self) -> list[str]:
        """The models that search photos for this one, and so are needed as ONNX files."""
        return [*self.teachers, *self.alarm_finders]

    @property
    def learns_from(self) -> list[str]:
        return [name for name in (*self.searchers, self.distil, self.start_from) if name]


class Recipe(Settings):
    seed: NonNegativeInt = 0
    hold_out: list[str] | Share = 0.1  # groups by name, or a share of the photos, taken in whole groups
    label_share: Annotated[float, Field(gt=0, le=1)] = 1.0  # the other photos are used without their labels
    sources: dict[str, Source] = {}
    drawn_ground: dict[
        Literal["snow", "litter", "seedlings", "surf", "thermal"], NonNegativeInt
    ] = {}  # pictures of each
    search_with: list[str] = []  # in the order of --engine
    models: dict[Annotated[str, Field(pattern=r"^[\w-]+$")], ModelRecipe] = Field(min_length=1)

    @property
    def products(self) -> list[str]:
        """The models to search with: by default, those that are not there to teach a later one."""
        if self.search_with:
            return self.search_with
        teachers = {
            name
            for model in self.models.values()
            for name in (*model.teachers, model.distil, model.start_from)
        }
        return [
            name for name, model in self.models.items() if name not in teachers and model.role != "teacher"
        ]

    def without_ssod(self) -> Recipe:
        """For labelled photos alone. It leaves out the models that would only have made pseudo-labels."""
        idle = {name for model in self.models.values() for name in model.teachers}
        idle -= set(self.search_with) | {
            name
            for model in self.models.values()
            for name in (model.distil, model.start_from, *model.alarm_finders)
        }
        models = {
            name: model.model_copy(update={"ssod": None})
            for name, model in self.models.items()
            if name not in idle
        }
        return self.model_copy(update={"models": models})

    @model_validator(mode="after")
    def _check_models(self) -> Recipe:
        names = list(self.models)
        for name in self.search_with:
            is_exported = name in names and self.models[name].role != "teacher"
            if not (is_exported or name.startswith(BUNDLED_PREFIX)):
                raise ValueError(f"search_with names {name}, which is not one of the exported models")
            if self.search_with.count(name) > 1:
                raise ValueError(f"search_with names {name} twice")
        for position, (name, model) in enumerate(self.models.items()):
            if not (model.architecture or model.start_from):
                raise ValueError(f"{name} needs an architecture, or a model to start from")
            if model.role == "judge" and (model.distil or bool(model.start_from) == bool(model.alarms_from)):
                raise ValueError(
                    f"{name} is a judge, which needs either alarms_from or start_from, and takes no distil"
                )
            if model.role == "sieve" and (model.distil or not (model.start_from and model.alarms_from)):
                raise ValueError(
                    f"{name} is a sieve, which needs start_from and alarms_from, and takes no distil"
                )
            if model.prune_to and not model.start_from:
                raise ValueError(f"{name}: prune_to needs a trained model to start from")
            if model.person_px[0] >= model.person_px[1]:
                raise ValueError(f"{name}: person_px must be the smallest size, then the largest")
            for teacher in model.learns_from:
                if teacher in names[position:]:
                    raise ValueError(f"{name} learns from {teacher}, so must come after it")
            if model.ssod and model.ssod.ground_below_score > model.ssod.label_from_score:
                raise ValueError(f"{name}: ground_below_score must not be above label_from_score")
            for searcher in model.searchers:
                if searcher in names and self.models[searcher].role == "teacher":
                    raise ValueError(f"{searcher} has the role teacher, so is not exported and cannot search")
        return self


def read_recipe(name_or_path: str, overrides: list[str] | None = None) -> Recipe:
    """`overrides` are KEY=VALUE: a top-level key, MODEL.KEY, or the bare key of every model."""
    built_in = {path.stem: path for path in sorted(RECIPES.glob("*.yaml"))}
    path = built_in.get(name_or_path, Path(name_or_path))
    if not path.is_file():
        raise UsageError(f"{name_or_path} is neither a file nor one of the recipes {', '.join(built_in)}")
    try:
        values = yaml.load(path.read_bytes(), _Loader)
    except yaml.YAMLError as error:
        raise UsageError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(values, dict):
        raise UsageError(f"{path} is not a recipe: it needs the key `models`")
    # Validating first parts the models that share a YAML anchor, so that --set changes only those it names.
    values = _validated(values, f"the recipe {name_or_path}").model_dump(exclude_unset=True)
    for override in overrides or []:
        _override(values, override)
    return _validated(values, "--set")


class _Loader(yaml.SafeLoader):
    """PyYAML lets the last of two equal keys win, which would drop a model or a setting in silence."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        keys = [str(key.value) for key, _ in node.value]
        if twice := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"it has the key {twice[0]} twice")
        return node


def _validated(values: dict[str, Any], label: str) -> Recipe:
    try:
        return Recipe.model_validate(values)
    except ValidationError as error:
        faults = [
            f"{'.'.join(map(str, fault['loc']))}: {_PLAINER.get(fault['type'], fault['msg'])}"
            if fault["loc"]
            else fault["msg"].replace("Value error, ", "")
            for fault in error.errors()
        ]
        raise UsageError(f"{label} cannot be used. {'; '.join(faults)}") from error


def _override(values: dict[str, Any], override: str) -> None:
    name, equals, text = override.partition("=")
    if not equals:
        raise UsageError(f"--set takes KEY=VALUE, not {override!r}")
    try:
        value = yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise UsageError(f"the value in --set {override} is not valid YAML") from error
    *sections, key = keys = name.strip().split(".")
    models = list(values["models"].values())
    if keys[0] in values["models"]:
        roots = [values["models"]]
    elif keys[0] in Recipe.model_fields:
        roots = [values]
    else:  # paste.count=3 does not switch pasting on for a model that goes without, unless all do
        default = dict(ModelRecipe()).get(keys[0])
        roots = [model for model in models if sections and model.get(keys[0], default) is not None] or models
    for node in roots:
        for section in sections:
            if not isinstance(node.get(section), dict):
                node[section] = {}
            node = node[section]
        node[key] = value
