"""The engine behind `TransformersBackend`; docs/architecture.md has the map."""
