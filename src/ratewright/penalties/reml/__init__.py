"""Choosing the strengths of quadratic penalties by restricted maximum likelihood (REML).

`estimation.optimize_reml` is the entry point. Throughout, H is the information at unit dispersion, S_j is
penalty j at its strength, S is the sum of all the quadratic penalties, and V is the inverse of H + S.

References
----------
Wood (2011), "Fast stable restricted maximum likelihood and marginal likelihood estimation of semiparametric
generalized linear models".
Wood, Goude and Shaw (2015), "Generalized additive models for large data sets", for performance iteration.
"""
