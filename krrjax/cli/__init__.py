"""The `krrjax` command."""
