"""The `audio_classification` task, and the parts for sound that `transcription` shares."""
