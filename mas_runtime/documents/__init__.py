"""Turns files that were made for people into text or message parts."""
