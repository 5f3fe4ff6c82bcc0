"""The kinds of term that a formula can use. `base.Term` is the interface, and `registry` lists them."""
