"""Where a model comes to rest, and how that changes with an input.

This is plain Python over the model's Jacobians, the solver and SciPy.

    field algebra laws       the model as functions of the state; its conserved totals
    newton spectrum          an equilibrium near a point; its eigenvalues
    rest unrest derivatives  where the motion ends, why it does not, and how the end moves
    search                   all equilibria in a box
    continuation branches    an equilibrium followed along an input
    portrait                 what a phase portrait shows
    equilibrium diagram      the results that users hold
"""
