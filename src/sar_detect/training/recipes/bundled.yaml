# The bundled models. A first expert pseudo-labels the unlabelled photos, and a large teacher learns from both
# kinds of photo. The teacher is then pruned into the large expert, which the expert learns to match. Last, a
# first judge helps to label the unlabelled photos for the judge and the sieve. The steps up to
# `second_expert` need a GPU.
hold_out: []
search_with: [scout, expert, expert_large, judge, sieve]
drawn_ground: {snow: 480, litter: 120, seedlings: 120, surf: 80}
sources:
  VisDrone: {weight: 0.48, upright: 0.8}
  BLA: {weight: 0.12}  # HERIDAL tiles, which show the same few people
  MED: {weight: 0.2}
  Brighton Beach: {weight: 0.2}
  drawn: {weight: 0.35}
models:
  first_scout: &scout
    architecture: {backbone: mobilenetv4_conv_small.e2400_r224_in1k, width: 48}
    role: scout
    person_px: [8, 80]
    crop_px: 128
    batch: 192
    epochs: 16
    learning_rate: 0.005
    paste: {scatter_share: 0.15, negatives: 1}  # a scout must not be too sure that a blob is a stone
  first_expert: &expert
    architecture: {backbone: resnet18.a1_in1k, width: 96}
    role: expert
    batch: 128
    epochs: 5
    learning_rate: 0.003
    paste: {scatter_share: 0.25}
  teacher:
    <<: *expert
    architecture: {backbone: convnext_tiny.fb_in22k, width: 192, zoom: 2}
    role: teacher
    epochs: 17
    learning_rate: 0.001
    backbone_rate_share: 0.2
    # These photos hold hardly anybody, so most of what the first expert boxes in them is ground.
    ssod: &ssod
      teachers: [first_expert]
      ratio: 5
      label_from_score: 0.95
      ground_below_score: 0.92
      mine_false_alarms: true
  scout:
    <<: *scout
    start_from: first_scout
    epochs: 53
    learning_rate: 0.004
    paste: {scatter_share: 0.08, negatives: 1, share: 0.55}
    ssod: *ssod
  second_expert:
    <<: *expert
    batch: 256
    epochs: 18
    ssod: *ssod
    distil: teacher
  expert_large: &finishing
    start_from: teacher
    prune_to: 0.5
    role: expert
    crop_px: 64
    batch: 32
    epochs: 16
    learning_rate: 0.0003
    backbone_rate_share: 0.3
    weight_decay: 0.01
    paste: {share: 0.3, scatter_share: 0.25, missed_share: 0}
    ssod: {<<: *ssod, ratio: 4}
    alarms_from: scout
    distil: teacher
    distil_margin_px: 16  # the teacher is best on crops of the size that it learnt from
  expert:
    <<: *finishing
    start_from: second_expert
    prune_to: null
    batch: 64
    epochs: 13
    learning_rate: 0.0007
    backbone_rate_share: 1
    distil: expert_large
    distil_margin_px: 0
  first_judge: &judge
    role: judge
    architecture: {transformer: vit_small_patch14_dinov2.lvd142m, blocks: 10, side_px: 112}
    batch: 32
    epochs: 1
    weight_decay: 0.03
    alarms_from: [scout, expert]
  judge:
    <<: *judge
    steps_per_epoch: 400
    weight_decay: 0.005
    ssod: &judged
      teachers: [scout, expert, expert_large, first_judge]
      ratio: 3
      label_from_score: 0.995
      ground_below_score: 0.35
      mine_false_alarms: true
  sieve:
    role: sieve
    start_from: scout
    person_px: [9, 36]
    batch: 128
    epochs: 26
    learning_rate: 0.002
    ssod: *judged
    alarms_from: [scout, expert]
