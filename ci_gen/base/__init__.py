"""Shared types and small tools that every layer may use."""
