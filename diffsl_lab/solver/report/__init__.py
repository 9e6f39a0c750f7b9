"""What a solve tells: rows of output, counts, notes, and explanations of failures."""
