"""Write, understand and solve differential equations in a notebook."""
