"""The `table` task: predict one column of a table from the others."""
