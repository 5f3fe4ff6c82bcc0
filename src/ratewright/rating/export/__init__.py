"""A tariff in the formats that other systems read."""
