"""Octile's layers inside other people's models. docs/models.md is the manual."""
