"""One root finder, and the policies over it: the entries of `stop`, and switches in time."""
