"""ALIGNN on merged graphs. `steps`, `forward` and `training` import only torch and NumPy."""
