"""Penalties, and the selection of their strengths. `selection` describes the steps of a penalised fit."""
