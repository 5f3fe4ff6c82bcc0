"""From fitted models to a tariff, and the adjustments that an actuary makes to it."""
