"""What `krrjax` and `dpo` both need, with no chemistry and no JAX."""
