"""Scoring any back end on a data set's test split."""
