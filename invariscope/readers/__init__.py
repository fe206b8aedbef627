"""Reads the user's files of brain data and of people's trials, and refuses what is in doubt."""
