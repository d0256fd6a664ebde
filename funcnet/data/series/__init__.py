"""Time series: their clocks and steps."""
