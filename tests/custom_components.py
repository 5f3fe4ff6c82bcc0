"""A family and a link whose parameters are instance attributes, as a user would write them."""

import numpy as np

import ratewright as rw


class PowerFamily(rw.Family):
    name = "power"
    bounds = (0, np.inf)

    def __init__(self, power):
        self.exponent = power

    def variance(self, mu):
        return mu**self.exponent

    def deviance(self, y, mu):
        p = self.exponent
        return 2 * (
            y ** (2 - p) / ((1 - p) * (2 - p)) - y * mu ** (1 - p) / (1 - p) + mu ** (2 - p) / (2 - p)
        )


class RootLink(rw.Link):
    name = "root"

    def __init__(self, degree):
        self.degree = degree

    def link(self, mu):
        return mu ** (1 / self.degree)

    def mean(self, eta):
        return eta**self.degree

    def slope(self, eta):
        return self.degree * eta ** (self.degree - 1)
