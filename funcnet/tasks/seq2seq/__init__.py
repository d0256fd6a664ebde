"""The `seq2seq` task: write a target text for each source text."""
