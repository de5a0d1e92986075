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
  HIT-UAV: {weight: 0.42, upright: 0.85}
  20201217-night-60m: {weight: 0.06, upright: 0.85}  # half of all the people, on one running track
  survey: {weight: 0.19, upright: 0.65}
  seneca: {weight: 0.03, upright: 0.65}  # many photos of a few fields
  drawn: {weight: 0.33, upright: 0.75}
models:
  first: &first  # small crops show it more people and false alarms in the time
    sensor: thermal
    architecture: {backbone: small, widths: [16, 48, 80, 80]}
    person_px: [6, 64]
    crop_px: 64
    batch: 64
    optimizer: muon
    epochs: 24
    steps_per_epoch: 500
    learning_rate: 0.003
    box_loss: {mmd: 3, ciou: 2}
    paste: {share: 0.55, count: 3, drawn_share: 0.55}
  thermal:  # larger ones then show it as much ground round a person as a search does
    <<: *first
    start_from: first
    crop_px: 96
    batch: 32
    epochs: 12
    learning_rate: 0.0015
    box_scale: 1.05  # the best on the training flights: a loose box loses less IoU than a tight one
    paste: {share: 0.6, count: 4, drawn_share: 0.55}
