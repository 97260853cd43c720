"""What is partitioned and shuffled. The only importer of pyspark."""
