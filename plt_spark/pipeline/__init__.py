"""The driver's side of each stage, written for any engine."""
