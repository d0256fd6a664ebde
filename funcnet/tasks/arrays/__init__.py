"""The `arrays` task: any model, on vectors, sequences or grids of numbers."""
