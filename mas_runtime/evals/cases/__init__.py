"""`mas-ctl test`: runs the cases of `kind: Test` files against a model, or against their recordings."""
