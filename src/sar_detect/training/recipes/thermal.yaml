# The bundled thermal model. benchmarks/thermal_data.py writes its labels. It trains on one CPU core.
hold_out:  # whole flights, and so every clip of each
  - 20210114-night-80m
  - 20210115-day-70m
  - 20210115-night-110m
  - 20210116-day-110m
  - 20210118-night-90m
  - 20210119-night-100m
  - 20210120-day-70m
  - 20210121-night-80m
drawn_ground: {thermal: 400}
sources:
  HIT-UAV: {weight: 0.3, upright: 0.8}
  survey: {weight: 0.25, upright: 0.65}
  seneca: {weight: 0.05, upright: 0.65}  # many photos of a few fields
  drawn: {weight: 0.4, upright: 0.75}
models:
  thermal:
    sensor: thermal
    architecture: {backbone: small, widths: [16, 32, 64, 64]}
    person_px: [6, 48]
    crop_px: 96
    batch: 16
    epochs: 10
    steps_per_epoch: 1000
    learning_rate: 0.004
    paste: {share: 0.6, count: 4, drawn_share: 0.55}
