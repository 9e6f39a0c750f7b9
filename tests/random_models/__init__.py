"""Random valid models, and what the language says that they compute."""
