"""A tariff as plain data, and the pricing of rows with it."""
