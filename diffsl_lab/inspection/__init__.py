"""Look inside a compiled model."""
