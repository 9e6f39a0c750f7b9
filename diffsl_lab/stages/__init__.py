"""What the compiler made of a model at each stage, for people to read."""
