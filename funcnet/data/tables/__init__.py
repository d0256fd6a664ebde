"""The one table reader: files and data frames to cells, and cells to numbers, dates and categories."""
