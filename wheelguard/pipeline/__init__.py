"""Call the stages in turn, and give the report."""
