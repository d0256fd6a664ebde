"""The `text_classification` task: give each text a class, several labels or a number."""
