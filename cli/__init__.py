"""The `backtrail` command."""

__all__: list[str] = []
