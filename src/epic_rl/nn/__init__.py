"""Networks, action distributions and the normaliser, on flat weight vectors. Private."""
