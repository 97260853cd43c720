"""What runs inside a task: cells in, cells out."""
