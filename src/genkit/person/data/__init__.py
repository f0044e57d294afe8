"""Data sets of people, as they are downloaded."""
