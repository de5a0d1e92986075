# Teaches the bundled judge what a team's reviewers rejected. The detectors stay as they are.
hold_out: 0.25
models:
  judge:
    role: judge
    start_from: "bundled:judge"
    weight_decay: 3  # lower removes more false alarms, and puts more people at risk
