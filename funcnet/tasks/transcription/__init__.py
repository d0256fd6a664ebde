"""The `transcription` task: the text of a recording or of a line's image, learnt by CTC."""
