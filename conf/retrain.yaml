# The gate for `plt-spark retrain`, as the schedules in this folder use it.
retrain:
  metric: P@1
  max_drop: 0.0       # a challenger may tie with the champion, but not fall behind it
  floor: 0.0          # set it to the lowest score that you would serve
  keep_versions: 10
