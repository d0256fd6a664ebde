"""Plain records, laid out for people to read."""
