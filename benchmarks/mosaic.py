"""The CPU time and peak memory of `sar-detect run` on orthomosaics of several sizes and layouts.

python benchmarks/mosaic.py PHOTO [--sides 7000 21000] [--layouts tiled striped] [options of run]

Each mosaic is the photo, mirrored over and over at 2 cm a pixel, and masked outside a circle.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

PROGRAM = Path(sys.executable).with_name("sar-detect")
LAYOUTS = {
    "tiled": {
        "tiled": True,
        "blockxsize": 512,
        "blockysize": 512,
        "compress": "jpeg",
        "photometric": "ycbcr",
    },
    "striped": {"blockysize": 16, "compress": "jpeg", "photometric": "ycbcr"},
    "deflate": {"tiled": True, "compress": "deflate", "zlevel": 1},
}
ROWS = 512


def write_mosaic(path, photo, side, layout):
    import numpy as np
    import rasterio

    from sar_detect.sources.photos import read_photo

    planes = read_photo(photo).transpose(2, 0, 1)
    rows, columns = (np.pad(np.arange(n), (0, side), "symmetric")[:side] for n in planes.shape[1:])
    band = planes.take(columns, 2)
    grid = rasterio.Affine(0.02, 0, 500_000, 0, -0.02, 5_000_000)
    options = {"bigtiff": "yes", **LAYOUTS[layout]}
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True):  # noqa: SIM117
        with rasterio.open(path, "w", "GTiff", side, side, 3, "EPSG:32633", grid, "uint8", **options) as file:
            for top in range(0, side, ROWS):
                y = np.arange(top, min(top + ROWS, side))
                reach = np.sqrt(y * (side - y))[:, None]
                inside = np.abs(np.arange(side) - side / 2) < reach
                window = (top, top + len(y)), (0, side)
                file.write(band[:, rows[y]] * inside, window=window)
                file.write_mask(inside, window=window)


def measure(*arguments):
    """Seconds of CPU, and peak resident memory in MB (on Linux)."""
    with subprocess.Popen([PROGRAM, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
        _, status, usage = os.wait4(run.pid, 0)
    if status:
        sys.exit(f"sar-detect {' '.join(map(str, arguments))} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photo", type=Path)
    parser.add_argument("--sides", type=int, nargs="+", default=[7000, 21000], help="in pixels")
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=["tiled", "striped"])
    args, options = parser.parse_known_args()
    print("layout   megapixels  CPU s  CPU ms for 12 MP  peak MB  CPU s to resume")
    for layout in args.layouts:
        for side in args.sides:
            with tempfile.TemporaryDirectory() as scratch:
                path, megapixels = Path(scratch, "mosaic.tif"), side * side / 1e6
                with ProcessPoolExecutor(1) as pool:  # a child's peak memory starts at its parent's
                    pool.submit(write_mosaic, path, args.photo, side, layout).result()
                command = ["run", path, "--out", Path(scratch, "results"), *options]
                (cpu_s, peak_mb), (again_s, _) = measure(*command), measure(*command)
            print(
                f"{layout:8} {megapixels:10.0f}  {cpu_s:5.1f}  {12_000 * cpu_s / megapixels:16.0f}  "
                f"{peak_mb:7.0f}  {again_s:15.1f}"
            )


if __name__ == "__main__":
    main()
