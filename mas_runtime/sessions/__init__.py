"""Stores sessions as journals of events."""
