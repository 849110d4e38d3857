"""Texts, as graphs of words, and the words' features."""
