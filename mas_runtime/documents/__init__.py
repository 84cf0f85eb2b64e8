"""Turns documents (text files, PDFs and images) into text or message parts for a model."""
