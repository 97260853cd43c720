"""File formats, text features, and Arrow to CSR."""
