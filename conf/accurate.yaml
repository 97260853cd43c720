# A preset as the starting point. Keys below it override it, and --set overrides them.
preset: accurate
seed: 1
calibration:
  holdout: 0.05
  precision: 0.9  # what `predict --threshold precision` aims for
