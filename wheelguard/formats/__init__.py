"""Write a report for people or for programs."""
