"""The `image_classification` task."""
