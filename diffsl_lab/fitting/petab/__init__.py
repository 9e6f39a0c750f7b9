"""PEtab problems, version 1 (Schmiester et al. 2021, PLoS Comput. Biol. 17, e1008646).

`files` reads the tables, `parameters` the unknowns and their priors, and `measurements` the data.
`observables` splits each formula into what the model computes and the rest. `conditions` makes the
model take what the tables set, and `translation` joins all those into a likelihood, which `problem`
offers.
"""
