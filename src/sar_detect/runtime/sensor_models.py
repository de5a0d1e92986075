"""Which models search each sensor's pictures. Bundled ones stand in for a sensor that has none given."""

from __future__ import annotations

import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Callable, Sequence

from sar_detect.errors import UsageError
from sar_detect.models.bundle import THERMAL_MODELS, bundled_model
from sar_detect.models.spec import SENSORS, Sensor
from sar_detect.runtime.backends.base import Backend
from sar_detect.runtime.cascade import Cascade
from sar_detect.runtime.model import Model, check_classes
from sar_detect.runtime.presets import Preset


class SensorModels:
    """The given models open at once, or else the bundled ones for `first`. Others open when first needed.

    A model that declares no sensor searches the pictures of both.
    """

    def __init__(
        self,
        given: Sequence[Path],
        first: Sensor,
        preset: Preset,
        open_backend: Callable[[Path], Backend],
        batch: int | None,
        dense: bool,
        check_weights: Callable[[int], Sequence[float] | None],
        classes: Sequence[str] = (),
    ) -> None:
        self._classes = classes
        self._open_backend, self._options = open_backend, (preset, batch, dense)
        self._lock, self._opened, self._is_closed = threading.Lock(), ExitStack(), False
        self._cascades: dict[Sensor, Cascade] = {}
        bundled = {"colour": preset.models, "thermal": THERMAL_MODELS}
        self.paths = {sensor: [bundled_model(name) for name in bundled[sensor]] for sensor in SENSORS}
        try:
            paths = list(given or self.paths[first])
            self.models = [self._load(path) for path in paths]
            check_classes(self.models, classes)
            colour = [model for model in self.models if model.sensor != "thermal"]
            if colour and all(model.only_scores for model in colour):  # they need boxes to score
                given_roles = {model.role for model in colour}
                paths += [bundled_model(name) for name in preset.models if name not in given_roles]
                self.models += map(self._load, paths[len(self.models) :])
            voters = [model for model in self.models if not model.only_scores]
            self.weights = check_weights(len(voters))
            for sensor in SENSORS:
                own = [model for model in self.models if model.sensor in (sensor, None)]
                if sensor == first == "thermal":  # a user who names both the model and the sensor means it
                    own = own or [model for model in self.models if not model.role]
                if own:
                    self.paths[sensor] = [path for path, model in zip(paths, self.models) if model in own]
                    weights = self.weights and [w for w, model in zip(self.weights, voters) if model in own]
                    self._cascades[sensor] = Cascade(own, weights, *self._options)
            self.takes_heat = "thermal" not in self._cascades or any(m.takes_heat for m in self.models)
        except BaseException:
            self.close()
            raise

    def cascade(self, sensor: Sensor) -> Cascade:
        with self._lock:
            if self._is_closed:
                raise UsageError("this Detector is closed")
            if sensor not in self._cascades:
                models = [self._load(path) for path in self.paths[sensor]]
                self._cascades[sensor] = Cascade(models, None, *self._options)
            return self._cascades[sensor]

    def close(self) -> None:
        with self._lock:
            self._is_closed, self._cascades = True, {}
            self._opened.close()

    def _load(self, path: Path) -> Model:
        backend = self._open_backend(path)
        self._opened.callback(backend.close)
        return Model(backend, str(path), self._classes)
