"""Tree, clustering, assignment, solver, search and metrics. No I/O."""
