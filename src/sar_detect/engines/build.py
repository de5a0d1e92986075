"""From an ONNX file to a checked engine in the cache."""

from __future__ import annotations

import hashlib
import shlex
import tempfile
import threading
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Iterator, Sequence

import numpy as np
import onnx
from tqdm import tqdm

from sar_detect.engines.check import check_engine
from sar_detect.engines.plan import make_plan
from sar_detect.engines.profiles import profiles_for
from sar_detect.engines.variants import fp32_original, is_quantized, variant
from sar_detect.errors import SarError, UsageError
from sar_detect.evaluation.comparison import ENOUGH_PEOPLE
from sar_detect.files import write_atomically
from sar_detect.models.graphs import load_model, metadata_of, note_classes, save_model
from sar_detect.models.int8 import int8_form
from sar_detect.runtime.backends.choice import open_backend
from sar_detect.runtime.backends.tensorrt import cache
from sar_detect.runtime.backends.tensorrt.engine_file import EngineCard, card_path, encode_card
from sar_detect.runtime.backends.tensorrt.gpu import open_gpu
from sar_detect.runtime.backends.tensorrt.versions import Shape, load_tensorrt
from sar_detect.runtime.model import Model, check_classes

# A Jetson's GPU shares the memory with everything else, and a build that takes too much is killed.
_WORKSPACE_SHARE, _MOST_WORKSPACE_BYTES = 4, 2 << 30


@dataclass(frozen=True)
class BuiltEngine:
    """A new engine. Searches go on with the one before until it is made the default."""

    model: Path
    path: Path
    card: EngineCard

    def make_default(self) -> None:
        """Have the ONNX model that it was built from run as this engine from now on."""
        engine = cache.engine_path(self.model, self.card.precision)
        self.copy_to(engine)
        write_atomically(engine.with_name(cache.DEFAULT_FILE), self.card.precision.encode())

    def copy_to(self, path: Path) -> None:
        _write(path, self.path.read_bytes(), self.card)


def build_engine(
    path: Path,
    precision: str | None = None,
    photos: Sequence[Path] = (),
    largest_batch: Shape | None = None,
    checked: bool = True,
    classes: Sequence[str] = (),
) -> BuiltEngine:
    """Build in fp16 or, from an int8 model, in int8. An engine that fails its check replaces nothing.

    Only a model that is built to be timed, and finds nobody, has reason to go unchecked.
    """
    model, precision = _model_for(path, precision, classes)
    gpu, tensorrt = open_gpu(), load_tensorrt()
    if precision == "int8" and not gpu.has_int8:
        raise UsageError(
            f"this GPU ({gpu.name}) has no int8 arithmetic. Build the float model with `--precision fp16`, "
            "which is the fastest on a TX2."
        )
    workspace_bytes = min(gpu.memory_bytes // _WORKSPACE_SHARE, _MOST_WORKSPACE_BYTES)
    card = EngineCard(metadata_of(model), precision=precision, built_for=cache.platform_name())
    try:
        if checked:  # a model that could never be searched with is refused before the long wait
            _try_out(path, classes)
        profiles, timings = profiles_for(model, largest_batch), cache.timing_cache_path()
        with _progress(f"Building {path.name} in {precision}") as report:
            plan = make_plan(tensorrt, model, precision, profiles, workspace_bytes, timings, report)
        if checked:
            card.verified, card.check = _check(model, plan, card, photos)
    except SarError as error:
        raise type(error)(f"{path}: {error}") from error
    card.engine_sha256 = hashlib.sha256(plan).hexdigest()
    name = "-".join(map(str, (precision, *(largest_batch or ()))))
    built = BuiltEngine(path, cache.engine_path(path, f"new/{name}"), card)
    _write(built.path, plan, card)
    return built


def prepare_for_trtexec(path: Path, precision: str | None, engine: Path, classes: Sequence[str] = ()) -> str:
    """Write the graph that TensorRT 8.2 takes and the engine's JSON, and return trtexec's command line."""
    model, precision = _model_for(path, precision, classes)
    if engine.exists():  # were trtexec to fail, it would be left beside another model's JSON
        raise UsageError(f"{engine} exists: move it away first")
    graph = engine.with_suffix(".trtexec.onnx")
    save_model(variant(model, precision, takes_uint8=False, strongly_typed=False), graph)
    write_atomically(card_path(engine), encode_card(EngineCard(metadata_of(model), precision=precision)))
    words = ["/usr/src/tensorrt/bin/trtexec", f"--onnx={graph}", f"--saveEngine={engine}", "--workspace=512"]
    words.append("--tacticSources=-CUDNN")
    words += {"fp32": [], "fp16": ["--fp16"], "int8": ["--fp16", "--int8"]}[precision]
    for profile in profiles_for(model)[:1]:  # it takes only one
        for kind, shape in zip(("min", "opt", "max"), profile):
            words.append(f"--{kind}Shapes={model.graph.input[0].name}:{'x'.join(map(str, shape))}")
    return shlex.join(words)


def _try_out(path: Path, classes: Sequence[str]) -> None:
    """Some of what is wrong with another tool's model shows only in its output."""
    with closing(open_backend(path, "onnxruntime")) as backend:
        model = Model(backend, "it cannot be used", classes)
        check_classes([model], classes)
        if not model.role:
            width, height = model.probe_wh
            list(model.find([np.zeros((1, height, width, 3), np.uint8)], (width, height), 0.5))


def _model_for(path: Path, precision: str | None, classes: Sequence[str]) -> tuple[onnx.ModelProto, str]:
    model, precision = _in_precision(path, precision)
    note_classes(model, classes)
    return model, precision


def _in_precision(path: Path, precision: str | None) -> tuple[onnx.ModelProto, str]:
    model = load_model(path)
    if is_quantized(model):
        if precision not in (None, "int8"):
            raise UsageError(f"{path} is an int8 model: build {precision} from the model it was made from")
        return model, "int8"
    if precision != "int8":
        return model, precision or "fp16"
    quantized = int8_form(path)
    if quantized is None:
        raise UsageError(f"int8 needs photos first: run `sar-detect calibrate {path} PHOTOS`, and build that")
    return load_model(quantized), precision


def _check(model: onnx.ModelProto, plan: bytes, card: EngineCard, photos: Sequence[Path]) -> tuple[bool, str]:
    with tempfile.TemporaryDirectory() as folder:
        reference, candidate = Path(folder, "fp32.onnx"), Path(folder, "new.engine")
        save_model(fp32_original(model), reference)
        _write(candidate, plan, card)
        comparisons = check_engine(candidate, reference, card.precision, photos)
    outcome = " ".join(f"On {use}, {result}." for use, result in comparisons.items())
    if any(comparison.refused for comparison in comparisons.values()):
        safer = "fp16" if card.precision == "int8" else "fp32"
        raise SarError(
            f"its {card.precision} engine is refused, and was not saved. {outcome} "
            f"Try `--precision {safer}`; failing that, send us the file of `sar-detect doctor --report`."
        )
    if min(comparison.people for comparison in comparisons.values()) >= ENOUGH_PEOPLE:
        return True, f"verified. {outcome}"
    return False, (
        f"unverified: it takes {ENOUGH_PEOPLE} people to tell whether it loses any, so build it again with "
        f"`--check PHOTOS` that show more. {outcome}"
    )


def _write(path: Path, plan: bytes, card: EngineCard) -> None:
    # The card goes first. It holds the engine's hash, so a kill between the two is noticed on loading.
    write_atomically(card_path(path), encode_card(card))
    write_atomically(path, plan)


@contextmanager
def _progress(title: str) -> Iterator[Callable[[str], None]]:
    """A line that keeps ticking while TensorRT holds the main thread, for minutes on a Jetson."""
    done = threading.Event()
    with tqdm(desc=title, bar_format="{desc}: {elapsed}{postfix}", disable=None) as bar:

        def tick() -> None:
            while not done.wait(1):
                bar.refresh()

        threading.Thread(target=tick, daemon=True).start()
        try:
            yield lambda phase: bar.set_postfix_str(phase, refresh=False)
        finally:
            done.set()
