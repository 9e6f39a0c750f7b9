"""Where a model comes to rest, and how that changes with an input.

This is plain Python over the model's Jacobians, the solver and SciPy.

    field algebra laws       the model as functions of the state; its conserved totals
    jumps                    the same, held on a jump of F
    newton spectrum roots    an equilibrium near a point; its eigenvalues; all known of it
    rest unrest derivatives  where the motion ends, why it does not, and how the end moves
    search                   all equilibria in a box
    continuation crossings   an equilibrium followed along an input; its bifurcations
    tracing                  whole branches, and their forks
    cycles                   the oscillation past a Hopf point
    portrait                 what a phase portrait shows
    equilibrium branch       the results that users hold
"""
