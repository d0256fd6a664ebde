"""The `forecast` task: the next steps of one or many time series."""
