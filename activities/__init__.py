"""A file for each activity, and what makes a paid one safe to run twice."""
