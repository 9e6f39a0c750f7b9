"""Forward sensitivities as further columns of the state, and their transpose over a tape."""
