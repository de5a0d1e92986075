"""Writes the int8 calibration beside each bundled model. Run it whenever their weights change.

python tools/calibrate_bundled.py TRAINING_PHOTOS... [--thermal]
"""

from __future__ import annotations

import argparse

from sar_detect.calibration.calibrate import calibrate
from sar_detect.models.bundle import THERMAL_MODELS, bundled_model
from sar_detect.models.int8 import calibration_path, save_calibration
from sar_detect.runtime.presets import ALL_MODELS
from sar_detect.sources.discovery import find_photos


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", nargs="+", help="training photos, and never validation ones")
    parser.add_argument(
        "--thermal", action="store_true", help="the thermal model, in place of the colour ones"
    )
    args = parser.parse_args()
    photos, scout = find_photos(args.photos), bundled_model("scout")
    models = [bundled_model(name) for name in (THERMAL_MODELS if args.thermal else ALL_MODELS)]
    for model in models:
        calibration_path(model).unlink(missing_ok=True)  # or the search for people would run in the old int8
    for model in models:
        result = calibrate(model, photos, None if model == scout or args.thermal else scout)
        save_calibration(result.calibration, model)
        floats = result.calibration.float_layers
        print(f"{model.name}: {len(floats)} of {result.layers} layers stay in float", *floats, sep="\n  ")


if __name__ == "__main__":
    main()
