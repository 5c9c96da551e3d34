"""Answers for people and monitors. Values come out; nothing is printed here."""
