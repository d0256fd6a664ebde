"""The `language_model` task: predict each token of a text from those before it."""
