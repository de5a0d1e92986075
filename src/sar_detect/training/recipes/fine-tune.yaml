# Adapts the bundled models to your own photos. It downloads nothing, and suits a laptop.
# The sieve is left out, since it could drop what the new detectors have learnt to find.
search_with: [scout, expert, expert_large, "bundled:judge"]
models:
  scout: &gently
    start_from: "bundled:scout"
    crop_px: 128
    batch: 32
    epochs: 4
    # Without these three, a few photos of one field wipe out what the models know of other ground.
    learning_rate: 0.00005
    freeze_norms: true
    keep_share: 0.5
    paste: {scatter_share: 0.08, negatives: 1}
    ssod:
      teachers: ["bundled:scout", "bundled:expert", "bundled:expert_large", "bundled:judge"]
      # A search's photos may hold somebody whom the teachers all but miss.
      ground_below_score: 0.2
  expert: &expert
    <<: *gently
    start_from: "bundled:expert"
    crop_px: 64
    paste: {share: 0.3, scatter_share: 0.25}
    alarms_from: "bundled:scout"
  expert_large:
    <<: *expert
    start_from: "bundled:expert_large"
