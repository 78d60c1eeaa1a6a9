"""The rules for what a distribution may bundle. They read a report, and import nothing native."""
