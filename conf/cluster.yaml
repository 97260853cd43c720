# Large data on a cluster. Check the plan first:
#   spark-submit jobs/train.py --config conf/cluster.yaml --input PATH --model DIR --dry-run
task_memory_mb: 512  # what one task may hold
plan_cores: 64       # the cores to plan tasks for
solver:
  max_weights: 2000  # for each node, which bounds the model's size
