"""The folder that a build has on its PYTHONPATH."""
