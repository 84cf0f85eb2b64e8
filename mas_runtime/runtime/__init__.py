"""Runs a compiled Plan: the resources that it shares, and its conversations."""
