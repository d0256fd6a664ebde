"""The `tagging` task: give each token of a sentence a tag."""
